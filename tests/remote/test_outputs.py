"""Patches and outputs, to and from an added machine."""

import pitasks
from tests.remote.test_grant import big, door, refusals  # noqa: F401
from tests.workspaces.repos import make_repository


def test_files_go_on_to_an_added_machine_and_come_back(big, refusals, start_worker, tmp_path):  # noqa: F811
    start_worker()
    repo = make_repository(tmp_path / "project")
    with pitasks.Session() as session:
        line = "yes | head -c 9000000 > large; echo edit > a.txt"
        first = session.run(line, cwd=repo, workspace=True, output="large")
        line = "cat large a.txt > joined; echo new > new; git add new; git commit -qm New"
        second = session.run(line, cwd=repo, on="big", from_=first, output="joined")
        second.wait(60).check()
        assert second.get(cwd=repo)[0].read_text() == "y\n" * 4_500_000 + "edit\n"
        assert second.apply(repo, branch="both") == {"a.txt": "M", "new": "A"}
    assert refusals == []
