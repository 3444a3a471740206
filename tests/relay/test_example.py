import subprocess
import sys


def test_the_example_agent_loop_is_given_each_result_once_and_then_ends(worker, pytestconfig):
    example = pytestconfig.rootpath / "examples" / "agent_loop.py"
    lines = subprocess.check_output([sys.executable, example], text=True, timeout=60).splitlines()
    assert (lines.count("12 tests passed"), lines.count("2 lint errors")) == (1, 1)
    assert lines[-1] == "agent: everything that I launched has reported"
