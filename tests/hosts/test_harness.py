"""The scripted model is understood by each real program."""

import pytest

from tests.hosts.script import Shell

pytestmark = pytest.mark.hosts

HEADLESS = {
    "pi": ["--print", "--no-session"],
    "claude": ["--print", "--allowedTools", "Bash"],
    "codex": ["exec", "--skip-git-repo-check", "--sandbox", "danger-full-access", "-"],
}


@pytest.mark.parametrize("program", HEADLESS)
def test_a_program_runs_the_scripted_tool_call_and_prints_the_answer(program, programs, model):
    model.say(Shell("echo $((6 * 7))-kiwi"), "the answer")
    done = programs.run(program, *HEADLESS[program], input="a question")
    assert done.stdout.strip() == "the answer", done.stderr
    first, second = model.requests
    assert "a question" in first.latest
    assert "42-kiwi" in second.tool_results[0]
    assert "a question" not in second.latest
