"""The real programs as subagents, against the scripted model."""

import os
import threading
import time

import pytest

import pitasks
from pitasks import subagents
from tests.hosts.programs import CONTEXT_WINDOW
from tests.hosts.script import Call, Error, Reply, Shell
from tests.parts import is_gone, until

pytestmark = pytest.mark.hosts
every_program = pytest.mark.parametrize("runner", ["pi", "claude", "codex"])


@pytest.fixture
def session(programs, server, start_worker, monkeypatch):
    """A child gets its launcher's environment, so the test takes on the programs' scratch one."""
    for name in [name for name in os.environ if not name.startswith(("PITASKS_", "PYTEST_", "PYTHONPATH"))]:
        monkeypatch.delenv(name)
    for name, value in programs.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("IS_SANDBOX", "1")  # Else Claude Code refuses full permissions to root, as in a container.
    monkeypatch.chdir(programs.project)
    start_worker()
    with pitasks.Session() as opened:
        yield opened


def define(programs, name, front="", body="Be brief."):
    folder = programs.pi_dir / "agents"
    folder.mkdir(exist_ok=True)
    (folder / f"{name}.md").write_text(f"---\nname: {name}\n{front}\n---\n{body}\n")
    return name


def finished(task):
    try:
        return task.wait(90)
    finally:
        print(task.logs())


@every_program
def test_an_answer_comes_back_with_its_usage(runner, session, programs, model):
    model.say("the answer")
    agent = define(programs, "helper", body="Speak like a lighthouse keeper.")
    result = finished(session.agent(agent, "/a question", runner=runner))
    assert (result.state, result.output, result.error, result.note) == ("completed", "the answer", None, None)
    usage = result.usage
    assert (usage.turns, usage.input_tokens, usage.output_tokens, usage.context_tokens) == (1, 1000, 100, 1100)
    assert usage.cost is None if runner == "codex" else usage.cost > 0
    assert session.cost() == usage.cost
    [request] = model.requests
    assert "/a question" in request.latest
    assert "lighthouse keeper" in request.system + request.text


@every_program
def test_a_model_error_fails_the_task_whatever_the_exit_code(runner, session, model):
    model.otherwise = Error("the moon is full")
    result = finished(session.agent("worker", "a question", runner=runner))
    assert result.state == "failed"
    assert "the moon is full" in result.error
    assert result.exit_status == 1


@every_program
def test_a_tool_call_runs_and_shows_as_progress(runner, session, model):
    model.say(Shell("echo $((6 * 7))-kiwi $PI_SUBAGENT_CHILD"), "done")
    task = session.agent("worker", "use a tool", runner=runner, permissions="full")
    result = finished(task)
    assert (result.state, result.output, result.usage.turns, result.note) == ("completed", "done", 2, None)
    assert "42-kiwi 1" in model.requests[1].tool_results[0]
    assert "echo $((6 * 7))-kiwi" in task.logs()
    assert "42-kiwi" in task.logs()
    assert '{"' not in task.logs()


@every_program
def test_a_kill_in_the_middle_of_a_tool_leaves_no_process_and_keeps_the_partial_answer(
    runner, session, programs, model
):
    pids = programs.project / "pids"
    line = f"setsid sleep 300 & echo $! $$ > {pids}.new; mv {pids}.new {pids}; sleep 300"
    model.say(Reply("half way", [Shell(line)]))
    task = session.agent("worker", "take your time", runner=runner, permissions="full")
    until(pids.exists, timeout=60)
    until(lambda: "half way" in task.result().output)
    task.kill("orchestrator")
    result = finished(task)
    assert (result.state, result.output) == ("killed", "Killed by orchestrator\nhalf way")
    assert all(is_gone(int(pid)) for pid in pids.read_text().split())


@every_program
def test_a_saved_conversation_is_resumed_and_an_unsaved_one_is_not(runner, session, model):
    model.say("noted", "kiwi it was", "again", "no idea")
    first = session.agent("worker", "remember kiwi", runner=runner, persist_session=True)
    cost = finished(first).usage.cost
    resumed = finished(subagents.resume(session, first.id, "which fruit?"))
    assert (resumed.state, resumed.output) == ("completed", "kiwi it was")
    assert (resumed.usage.turns, resumed.usage.input_tokens, resumed.usage.cost) == (1, 1000, cost)
    assert finished(session.agent("worker", "once more", runner=runner, persist_session=True)).ok
    plain = session.agent("worker", "which fruit?", runner=runner)
    assert finished(plain).ok
    assert ["remember kiwi" in request.text for request in model.requests] == [True, True, True, False]
    with pytest.raises(pitasks.BadInput, match="saved no conversation"):
        subagents.resume(session, plain.id, "go on")
