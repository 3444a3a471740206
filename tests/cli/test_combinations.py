"""Options and commands that meet: maps, terminals, retries, needs, schedules and sandboxes."""

import pytest

from pitasks.broker.streams import WorkerAway, open_stream
from pitasks.records.errors import PitasksError
from pitasks.workspaces.setup.left_behind import might_matter
from tests.parts import BIN, pitasks


def test_a_confined_wait_says_nothing_and_a_missing_item_is_explained(session, tmp_path):
    inner = f"{BIN}/pitasks map --wait --name m --shards 1 -- sleep 4; {BIN}/pitasks logs m.2"
    [said] = session.run(inner, sandbox="read-only", cwd=tmp_path).wait(60).output.splitlines()
    assert said.endswith("has no item 2; they count from 1 to 1")


def test_a_map_takes_terminals_but_has_no_attempts_and_a_schedule_must_fit(worker):
    done = pitasks("map", "--wait", "--tty", "--name", "m", "--shards", "2", "--", "test -t 1 && echo yes")
    assert (done.returncode, done.stdout.split()) == (0, ["yes", "yes"])
    assert "name one of its items" in pitasks("logs", "m", "--attempt", "1").stderr
    assert "could ever fit" in pitasks("cron", "add", "--every", "1h", "--needs", "licence=9", "--", "true").stderr


def test_a_rerun_that_is_refused_leaves_the_server_up(shell_agent, session, tmp_path):
    server = session.run("sleep 600", persistent=True)
    (tmp_path / "project" / "pitasks.toml").write_text("setup = 'true'")
    for changes in (
        {"from_": ""},
        {"from_": "nothing"},
        {"from_": server},
        {"needs": "licence=9"},
        {"workspace": True},
        {"forward": "web"},
    ):
        with pytest.raises(PitasksError):
            server.rerun(**changes)
        assert not server.done(), changes
    agent = pitasks("agent", shell_agent, "true").stdout.strip()
    session.task(agent).wait(60)
    assert "--tty is for a command" in pitasks("rerun", agent, "--tty").stderr


def test_files_in_a_tools_own_folder_are_not_said_to_be_lacking():
    paths = [b".pi/tmp/worker/status.json", b"a/.mypy_cache/3.12/", b"build/secrets.env", b".env"]
    assert list(filter(might_matter, paths)) == paths[2:]


def test_a_client_that_gave_up_on_a_frozen_worker_does_not_keep_it_from_leaving(worker, session):
    task = session.run("true")
    task.wait(60)
    worker.freeze()
    with pytest.raises(WorkerAway):
        open_stream(session.broker, task.id, "outputs", seconds=0)
    worker.thaw()
    session.run("true").wait(60)  # By now it has taken the invitation.
    worker.process.terminate()
    assert worker.process.wait(60) == 0
