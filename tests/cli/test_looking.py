"""ps, show, logs and workers."""

import os
import re
import select
import signal

import pytest
from rich.cells import cell_len

from pitasks import Session
from pitasks.broker import tasks
from tests.cli.commands import after, data, ok, started, terminal
from tests.parts import pitasks, until


def ids(*arguments):
    return [record["id"] for record in data("ps", *arguments)]


def test_looking_is_not_delivery(worker, joined):
    task = joined.run("echo hi; exit 2")
    until(lambda: task.result().outcome)
    header, row = (line.split() for line in ok("ps").splitlines())
    assert header == ["ID", "STATE", "RESULT", "KIND", "ON", "AGE", "TIME", "NAME"]
    assert row[:5] == [task.id, "failed", "unread", "shell-task", "here"]
    assert re.search(r"exit code +2\n.*\nhi\n$", ok("show", task.id[:4]), re.DOTALL)
    assert (ok("logs", task.id), data("logs", task.id)["output"], data("show", task.id)["output"]) == ("hi\n",) * 3
    assert [record["status"] for record in data("ps")] == ["completing"]


def test_an_empty_list_is_nothing_in_a_pipe(server):
    assert (ok("ps"), data("ps")) == ("", [])


def test_ps_filters_by_state_kind_and_queue(worker, joined):
    done, late = joined.run("true"), joined.run("sleep 600", timeout=0.01)
    running, queued = joined.run("echo up; sleep 600"), joined.run("true", on="gpu")
    done.wait()
    until(lambda: running.logs() and late.result().outcome)
    assert ids("--state", "running") == [running.id]
    assert ids("--state", "queued", "--state", "completed") == [done.id, queued.id]
    assert ids("--state", "failed") == ids("--state", "completing") == [late.id]
    assert ids("--queue", "gpu") == [queued.id]
    assert ids("--queue", "here", "--kind", "shell-task") == [done.id, late.id, running.id]
    assert ids("--kind", "subagent") == []


def test_ps_all_goes_past_the_cap(worker, joined):
    launched = [result.id for result in joined.wait([joined.run("true") for _ in range(103)])]
    assert (len(ids()), ids("--all")) == (100, launched)


def test_ps_all_sessions_names_each_session_and_finds_detached_tasks(session, joined):
    theirs, mine = session.run("sleep 600"), joined.run("sleep 600")
    with Session("gone") as closed:
        detached = closed.run("echo up; sleep 600", detach=True)
        until(detached.logs)
    listed = [(one["id"], one["session"]) for one in data("ps", "--all-sessions")]
    assert listed == [(theirs.id, session.id), (mine.id, joined.id), (detached.id, "gone")]
    assert ids() == [mine.id]
    assert data("show", theirs.id)["id"] == theirs.id


def test_a_task_that_no_worker_serves_does_not_look_merely_pending(joined):
    task = joined.run("true")
    for arguments in (["show", task.id], ["ps"], ["logs", task.id], ["wait", "--timeout", "0"]):
        done = pitasks(*arguments)
        assert "queued, and no worker serves this queue" in done.stdout + done.stderr


def test_a_terminal_gets_colour_and_a_table_that_fits(worker, joined):
    task = joined.run("true", name="日本語 " * 30)
    task.wait()
    with terminal("ps", size=(24, 60)) as screen:
        screen.finish()
        assert "\x1b[32mcompleted" in screen.raw
        assert task.id in screen.text
        assert max(map(cell_len, screen.text.splitlines())) == 60
    with terminal("ps", env={"NO_COLOR": "1"}) as screen:
        screen.finish()
        assert task.id in screen.raw
        assert "\x1b" not in screen.raw


def test_what_users_and_tasks_write_cannot_drive_the_terminal(worker, joined, tmp_path):
    title = "\x1b]0;owned\x07\x9b2J"
    (tmp_path / title).mkdir()
    task = joined.run(["echo", f"{title}said"], name=f"{title}named", cwd=tmp_path / title)
    until(lambda: task.result().outcome)
    for arguments in (["ps"], ["show", task.id], ["logs", task.id], ["inbox"], ["wait", task.id], ["show", title]):
        with terminal(*arguments) as screen:
            screen.finish()
            assert screen.text
            assert not re.search("\x1b]|[\x07\x9b]", screen.raw), arguments


def test_ps_watch_follows_changes_and_outages_and_gives_the_terminal_back(server, worker, joined):
    with terminal("ps", "--watch") as screen:
        screen.await_text("no tasks")
        task = joined.run("sleep 600")
        screen.await_text(f"{task.id} +running")
        server.kill()
        screen.await_text("can't reach the broker")
        server.start()
        task.kill()
        screen.await_text(f"{task.id} +killed")
        screen.process.send_signal(signal.SIGINT)
        assert screen.finish() == 130
        assert "\x1b[?1049l" in screen.raw


def test_ps_watch_in_a_pipe_prints_a_table_at_each_change(joined):
    task = joined.run("true")
    with started("ps", "--watch") as process:
        assert [process.stdout.readline().split()[1] for _ in range(2)] == ["STATE", "queued"]
        task.kill()
        assert [process.stdout.readline().split()[1] for _ in range(2)] == ["STATE", "killed"]


def test_logs_are_clean_text_and_raw_logs_are_exact(worker, joined):
    task = joined.run(r"printf '1%%\r\033[32m100%%\033[0m\na\000b\377c'")
    task.wait()
    assert ok("logs", task.id) == "100%\nab\ufffdc"
    assert ok("logs", "--raw", task.id, text=False) == b"1%\r\x1b[32m100%\x1b[0m\na\0b\xffc"


def test_logs_from_another_machine_are_whole_and_without_its_worker_mark_and_count_the_gap(start_worker, joined):
    worker = start_worker(env={"PITASKS_MACHINE": "far"})
    task = joined.run("head -c 3000000 /dev/zero | tr '\\0' x", on="far")
    task.wait()
    assert ok("logs", "--raw", task.id) == "x" * 3000000
    worker.process.terminate()
    worker.process.wait(30)
    for options, code in ([], 0), (["--raw"], 125):
        done = pitasks("logs", *options, task.id)
        head, count, tail = re.fullmatch(r"(x+)\n\[… ([\d,]+) bytes dropped …\]\n(x+)", done.stdout).groups()
        assert (len(head) + int(count.replace(",", "")) + len(tail), done.returncode) == (3000000, code)


@pytest.mark.parametrize("options", [[], ["--raw"], ["--json"]])
def test_ctrl_z_while_a_pager_is_behind_loses_no_output(worker, joined, monkeypatch, options):
    task = joined.run("seq 200000")
    task.wait()
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")  # As in every task, and most containers.
    with started("logs", *options, task.id) as process:
        select.select([process.stdout], [], [], 30)
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        process.send_signal(signal.SIGCONT)
        assert len(process.stdout.read()) == len(ok("logs", *options, task.id))


def test_logs_follow_until_the_end_and_ctrl_c_only_stops_looking(worker, joined, tmp_path):
    task = joined.run(f"echo one; {after(tmp_path / 'go')}; echo two; exit 1")
    with started("logs", "-f", task.id) as leaving, started("logs", "-f", task.id) as staying:
        assert leaving.stdout.readline() == staying.stdout.readline() == "one\n"
        leaving.send_signal(signal.SIGINT)
        assert leaving.wait() == 130
        (tmp_path / "go").touch()
        assert (staying.stdout.read(), staying.wait()) == ("two\n", 0)
    assert (task.result().exit_code, task.result().status) == (1, "completing")


def test_workers_lists_each_worker_and_the_queues_that_wait(start_worker, joined):
    assert "pitasks-worker" in pitasks("workers").stderr
    worker = start_worker("gpu", "--slots", 3)
    until(joined.run("echo up; sleep 600").logs)
    joined.run("true", on="tpu")
    assert re.search(rf"\n{worker.name} +busy .* 1/3 .*gpu\n\n.*\ntpu +1 +none\n", ok("workers"))
    assert [(one["name"], one["running"]) for one in data("workers")] == [(worker.name, 1)]


def test_a_filter_finds_the_tasks_that_have_left_the_list_but_none_of_an_earlier_incarnation(server, joined):
    def end(count, reason, on):
        ids = [joined.run("true", notify=False, on=on).id for _ in range(count)]
        tasks.stop(joined.broker, ids, reason=reason)
        return ids

    end(1, "failed", "old")
    ok("sessions", "close", joined.id)
    failed = end(5, "failed", "old")
    killed = end(150, "killed", "new")
    failed += end(6, "timed-out", "new")
    for wanted, expected in {
        ("--state", "FAILED"): failed,
        ("--state", "Failed", "--all-sessions"): failed,
        ("--state", "aborted", "--state", "queued"): killed,
        ("--queue", "old"): failed[:5],
        ("--kind", "Shell-Task"): failed[:5] + killed + failed[5:],
    }.items():
        assert [one["id"] for one in data("ps", *wanted)] == expected, wanted
