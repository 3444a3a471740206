"""Maps to, and from, a machine that reaches the broker only through its grant."""

from pathlib import Path

from tests.remote.test_grant import PITASKS, big, door, refusals  # noqa: F401
from tests.workspaces.repos import make_repository


def test_it_runs_a_maps_items_and_its_tasks_can_launch_maps(refusals, big, session):  # noqa: F811
    project = make_repository(Path("project").absolute(), "head -c 99999 /dev/urandom > large; echo one > a.txt")
    line = "echo {} $(cat a.txt) $(wc -c < large)"
    whole = session.map(line, range(4), on="gpu", jobs=1, cwd=project, workspace=True)
    assert whole.wait(60).check() and whole.logs() == "".join(f"{number} one 99999\n" for number in range(4))

    line = f"""id=$({PITASKS} map --range 1-3 -j1 -- 'echo {{}}; test {{}} != 2'); {PITASKS} wait $id >/dev/null
        {PITASKS} logs $id; {PITASKS} rerun $id --failed --wait 2>/dev/null"""
    assert session.run(line, on="big", cwd="/").wait(60).output == "1\n2\n3\n2\n"
    assert refusals == []
