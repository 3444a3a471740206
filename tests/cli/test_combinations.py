"""Options and commands that meet: maps, terminals, retries, needs, schedules and sandboxes."""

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
