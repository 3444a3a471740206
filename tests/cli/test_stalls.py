"""A command that waits says why it is getting nowhere, and carries on once it can."""

import contextlib
import subprocess

import pytest

from pitasks import Session
from pitasks.broker import fleet, keys
from tests.parts import BIN, pids_from, pitasks, until


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts a command, and returns it with a function that reads its stderr so far."""
    monkeypatch.setenv("PITASKS_SESSION", "s")
    with contextlib.ExitStack() as cleanup:

        def start(*arguments):
            said = tmp_path / arguments[0]
            with said.open("w") as file:
                command = subprocess.Popen([BIN / "pitasks", *arguments], stdout=subprocess.DEVNULL, stderr=file)
            cleanup.enter_context(command)
            cleanup.callback(command.kill)
            return command, said.read_text

        yield start


def until_said(words, *commands):
    until(lambda: all(words in said() for _, said in commands), words)


def test_each_waiting_command_names_a_suspension_and_then_an_outage_once(server, worker, start):
    server.call("SET", keys.RQ_SUSPENDED, 1)
    task = Session(join=True).run("true")
    commands = [start("run", "--wait", "true"), start("wait", task.id), start("logs", "-f", task.id)]
    until_said("is held up: RQ is suspended", *commands)
    server.kill()
    until_said("still waiting: can't reach the broker", *commands)
    server.start()
    server.call("DEL", keys.RQ_SUSPENDED)
    for command, said in commands:
        assert (command.wait(30), said().count("RQ is suspended")) == (0, 1)


def test_full_slots_a_prerequisite_a_drain_and_a_frozen_worker_are_named(start_worker, start):
    worker, session = start_worker("--slots", 1), Session(join=True)
    pids_from(running := session.run("echo $$; sleep 300"), 1)
    queued, blocked = session.run("true"), session.run("true", after=running)
    waiting = start("wait")
    until_said(f"{queued.id} is held up: every slot", waiting)
    until_said(f"{blocked.id} is held up: a task that it is to start after", waiting)
    worker.process.terminate()
    until(lambda: fleet.list_workers(session.broker)[0].draining)
    worker.freeze()
    until_said(f"{queued.id} is held up: every worker of its queue (here) is draining", waiting)
    until_said(f"{running.id} is held up: worker {worker.name} gives no sign of life", waiting)


def test_a_wait_says_that_the_private_broker_was_stopped_and_leaves_it_so(start):
    task = Session(join=True).run("true", on="nowhere")
    waiting = start("wait", task.id)
    until_said("no worker serves", waiting)
    pitasks("down", "--force")
    until_said("the private broker has stopped", waiting)
    assert "was not running" in pitasks("down").stdout


def test_a_task_that_is_merely_slow_needs_no_word(worker):
    assert pitasks("run", "--wait", "sleep 4").stderr == ""
