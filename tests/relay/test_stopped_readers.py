"""A wait or a reader that is stopped for longer than its hold lasts: one process delivers each result."""

import contextlib
import os
import signal
import subprocess
import sys

import psutil
import pytest

import pitasks
from pitasks.broker import keys
from pitasks.records import limits
from tests.cli.commands import after, ok, started
from tests.parts import BIN, until
from tests.parts import pitasks as command

FAR = {"PITASKS_MACHINE": "far"}
PYTHON = [sys.executable, "-c"]
OPENS = "import asyncio, pitasks; session = pitasks.Session(join=True)\n"
WAITS = {
    "wait": [BIN / "pitasks", "wait"],
    "wait --json": [BIN / "pitasks", "wait", "--json"],
    "Session.wait": [*PYTHON, OPENS + "for one in session.wait(): print(one.output)"],
    "as_completed": [*PYTHON, OPENS + "for one in session.as_completed(): print(one.output)"],
    "await": [*PYTHON, OPENS + "async def main(): print((await session.owed()[0]).output)\nasyncio.run(main())"],
}
KIWI = "echo ki''wi"


@pytest.fixture
def joined(worker, monkeypatch):
    monkeypatch.setenv("PITASKS_SESSION", "shared")
    return pitasks.Session(join=True)


def holds(server):
    return server.call("KEYS", keys.RESERVATION + "*")


def stop(process):
    process.send_signal(signal.SIGSTOP)
    until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)


def expire_holds(server):
    """Spares a test the wait. The stopped process can't tell, so it is only for those that keep their reservation."""
    server.call("DEL", *holds(server))


@contextlib.contextmanager
def waiting(server, argv):
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as process:
        try:
            until(lambda: server.call("KEYS", keys.RESERVED_BY + "*"), "a wait")
            yield process
        finally:
            process.kill()


def resume(process):
    process.send_signal(signal.SIGCONT)
    return process.communicate(timeout=30)[0]


@pytest.mark.parametrize("way", [*WAITS, "run --wait"])
def test_a_stopped_wait_keeps_its_result_from_readers_on_its_machine(server, joined, tmp_path, way):
    line = f"{after(tmp_path / 'go')}; {KIWI}"
    if way in WAITS:
        joined.run(line)
    with waiting(server, WAITS.get(way, [BIN / "pitasks", "run", "--wait", "--", line])) as process:
        stop(process)
        expire_holds(server)
        [task] = joined.owed()
        (tmp_path / "go").touch()
        assert "".join(task.follow()) == "kiwi\n"
        inbox = command("inbox")
        assert (inbox.stdout, f"process {process.pid} is stopped" in inbox.stderr) == ("", True)
        assert (resume(process).count("kiwi"), process.returncode) == (1, 0)
    assert list(joined.messages(0)) == []


def test_a_wait_that_is_killed_while_it_is_stopped_gives_its_result_up(server, joined, tmp_path):
    task = joined.run(after(tmp_path / "go"))
    with waiting(server, WAITS["wait"]) as process:
        stop(process)
        expire_holds(server)
        (tmp_path / "go").touch()
        until(lambda: task.result().outcome)
        assert list(joined.messages(0)) == []
    assert [message.task_id for message in joined.messages(0)] == [task.id]


def test_waits_that_wake_after_another_machine_has_delivered_print_nothing_and_keep_the_code(server, joined, tmp_path):
    task = joined.run(f"{after(tmp_path / 'go')}; {KIWI}; exit 7")
    ways = ["wait", "wait --json", "Session.wait", "as_completed"]
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(waiting(server, WAITS[way])) for way in ways]
        until(lambda: len(holds(server)) == len(ways))
        for process in processes:
            stop(process)
        (tmp_path / "go").touch()
        until(lambda: task.result().outcome and not holds(server))
        assert ok("inbox", env=os.environ | FAR).count("kiwi") == 1
        assert [resume(process).strip() for process in processes] == ["", "[]", "", ""]
        assert [process.returncode for process in processes] == [7, 7, 0, 0]


@contextlib.contextmanager
def inbox_with_blocked_stdout(server, joined):
    """It has claimed more than its pipe holds. Gives the process and the tasks."""
    tasks = [joined.run(f"seq 9999 | head -c {limits.OUTPUT_BYTES - 200}") for _ in range(30)]
    until(lambda: all(record.outcome for record in joined.tasks()))
    with started("inbox") as process:
        until(lambda: len(joined.owed()) < len(tasks), "its first messages")
        stop(process)
        yield process, tasks


@pytest.mark.parametrize("other", ["inbox", "wait"])
def test_a_stopped_inbox_keeps_what_it_has_claimed(server, joined, other):
    with inbox_with_blocked_stdout(server, joined) as (process, tasks):
        expire_holds(server)
        assert ok(other) == ""
        printed = resume(process)
    assert {printed.count(task.id) for task in tasks} == {1}
    assert joined.owed() == []


def test_an_inbox_that_wakes_after_another_machine_has_delivered_prints_no_more(server, joined):
    with inbox_with_blocked_stdout(server, joined) as (process, tasks):
        until(lambda: not holds(server))
        elsewhere = ok("inbox", env=os.environ | FAR)
        printed = resume(process)
    counts = [(elsewhere + printed).count(task.id) for task in tasks]
    assert counts.count(1) >= len(tasks) - 1 and all(counts), "only one that was half written can come twice"
