"""--retries, with real workers."""

import json
import subprocess

import pytest

import pitasks
from pitasks.broker import keys, queues
from tests import parts
from tests.faults.helpers import machine
from tests.parts import is_gone, pids_from, until


def test_a_failure_or_a_time_limit_is_tried_again_with_one_result_and_the_original_inputs(server, session, shell_agent):
    third = 'read line; echo "$PITASKS_ATTEMPT $line $SECRET"; sleep 0.1; [ $PITASKS_ATTEMPT = 3 ] || exit 7'
    flaky = session.run(third, retries=5, env={"SECRET": "kept"}, stdin=True)
    flaky.input("typed\n")
    after = session.run("echo ${PITASKS_ATTEMPT-none}", after=flaky)
    slow = session.run("sleep 600", retries=1, timeout=0.2)
    agent = session.agent(
        shell_agent, f"{parts.BIN}/pitasks run --wait -- echo $PITASKS_ATTEMPT; [ $PITASKS_ATTEMPT = 2 ]", retries=1
    )
    once = session.run("exit 1")
    followed = "".join(flaky.follow())
    everything = [flaky, after, slow, agent, once]
    until(lambda: all(task.done() for task in everything))

    messages = {message.task_id: message for message in session.messages(timeout=0)}
    assert messages.keys() == {task.id for task in everything}
    result = messages[flaky.id].result
    assert (result.state, result.output) == ("completed", "3 typed kept\n")
    assert [(one.number, one.reason, one.exit_code) for one in result.attempts] == [
        (1, "failed", 7),
        (2, "failed", 7),
        (3, "completed", 0),
    ]
    first, second, last = result.attempts
    assert second.started_at - first.ended_at >= 1000 and last.started_at - second.ended_at >= 2000
    assert "attempts: exit code 7, exit code 7, completed" in messages[flaky.id].text
    assert [flaky.logs(number) for number in (1, 2, 3, None)] == [f"{number} typed kept\n" for number in (1, 2, 3, 3)]
    assert followed.splitlines()[:3] == ["1 typed kept", "[attempt 1: exit code 7; trying again]", "2 typed kept"]
    with pytest.raises(pitasks.BadInput, match="has had 3 attempts"):
        flaky.logs(4)
    assert parts.pitasks("logs", "--attempt", 2, flaky.id).stdout == "2 typed kept\n"
    assert "attempt 2" in parts.pitasks("show", flaky.id).stdout
    assert messages[after.id].result.output == "none\n"
    assert [one.reason for one in slow.result().attempts] == ["timed-out"] * 2
    assert (agent.result().state, agent.result().output.strip()) == ("completed", "2")
    assert "attempts" not in json.loads(parts.pitasks("show", "--json", once.id).stdout)
    flaky.wait()
    logs = server.call("KEYS", f"{keys.LOG}{flaky.id}:*")
    assert len(logs) == 3 and all(server.call("TTL", key) > 0 for key in logs)


def test_a_kill_is_never_retried_and_an_attempts_children_end_with_it(server, session):
    running = session.run("echo up; sleep 600", retries=3)
    pausing = session.run(f"{parts.BIN}/pitasks run -- sleep 600; exit 1", retries=3)
    until(lambda: pausing.result().attempts)
    server.call("ZADD", keys.RETRYING, "XX", 2**45, pausing.id)
    assert queues.standings(server.broker, [pausing.id])[pausing.id].waits_for.startswith("attempt 2 in")
    child = session.task(pausing.logs().strip()).wait(30)
    assert child.state == "cancelled" and "tried again" in child.error
    until(running.logs)
    session.kill_all()
    killed, paused = session.wait([running, pausing], 30)
    assert (killed.state, killed.attempts) == ("killed", None)
    assert (paused.state, [one.exit_code for one in paused.attempts]) == ("killed", [1])
    assert server.call("EXISTS", keys.RETRYING, keys.BLOCKED) == 0


def test_a_dead_workers_task_is_tried_elsewhere_with_the_tree_of_its_launch(server, start_worker, home, tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    subprocess.run(["git", "init", "-q"], cwd=project, check=True)
    (project / "input").write_bytes(b"at launch\n" + bytes(range(256)) * 4000)
    first = start_worker(env=machine("first", home))
    with pitasks.Session() as session:
        line = "head -1 input; echo spoilt > input; [ $PITASKS_ATTEMPT = 2 ] || sleep 600"
        task = session.run(line, retries=1, workspace=True, cwd=project, on="default")
        until(task.logs)
        (project / "input").write_text("later\n")
        first.loop.kill()
        start_worker(env=machine("second", home))
        result = task.wait(30)
        assert [(one.reason, one.host) for one in result.attempts] == [("lost", "first"), ("completed", "second")]
        assert result.output == task.logs(1) == "at launch\n"


def test_an_attempt_that_was_cut_off_neither_reports_for_nor_stops_the_next(server, start_worker, tmp_path):
    frozen = start_worker("--lease", 1)
    with pitasks.Session() as session:
        task = session.run(f"echo $$; until [ -e {tmp_path}/go ]; do sleep 0.05; done", retries=1, on="default")
        [old] = pids_from(task, 1)
        frozen.freeze()
        start_worker()
        until(lambda: task.result().attempts and task.result().state == "running")
        [new] = pids_from(task, 1)
        assert not is_gone(old)
        frozen.thaw()
        until(lambda: is_gone(old))
        assert session.run("true").wait(30).ok and not is_gone(new)
        (tmp_path / "go").touch()
        result = task.wait(30)
        assert (result.output, [one.reason for one in result.attempts]) == (f"{new}\n", ["lost", "completed"])


def test_the_patch_is_the_last_attempts_even_if_an_earlier_one_ends_later(server, start_worker, home, tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    frozen = start_worker("--lease", 1, env=machine("first", home))
    with pitasks.Session() as session:
        line = f"touch by-$PITASKS_ATTEMPT; echo $$; until [ -e {tmp_path}/go ]; do sleep 0.05; done"
        task = session.run(line, retries=1, workspace=True, cwd=project, on="default")
        pids_from(task, 1)
        frozen.freeze()
        start_worker(env=machine("second", home))
        until(lambda: task.result().host == "second" and task.logs())
        frozen.thaw()
        until(lambda: not list(home.glob("first/workspaces/copies/*")))
        (tmp_path / "go").touch()
        assert task.wait(30).ok and list(task.apply(project)) == ["by-2"]
