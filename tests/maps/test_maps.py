"""Maps, with a real server and real workers."""

import os
import time
from collections import Counter
from pathlib import Path

import pytest

import pitasks
from pitasks.broker import keys
from pitasks.broker.queues import standings
from pitasks.records import limits
from tests.cli.commands import after
from tests.faults.test_outages import Rollback
from tests.parts import until
from tests.sandbox.parts import PITASKS


def states(whole):
    return [result.state for result in whole.results()]


def test_a_map_has_one_list_entry_and_one_message_which_says_what_failed_and_why(session):
    lines = {"fine": "true", "code": "seq 30; exit 3", "signal": "kill -9 $$", "slow": "sleep 600"}
    command = "case {} in " + " ".join(f"{name}) {line};;" for name, line in lines.items()) + " esac"
    whole = session.map(command, lines, timeout=1, jobs=4, tool_call_id="call")
    message = next(session.messages(60))
    message.ack()
    assert (message.task_id, message.wake, list(session.messages(0))) == (whole.id, True, [])
    assert message.text.startswith(f"Map {whole.id} ") and "; 1 of 4 items completed, 3 failed.\n" in message.text
    assert f"{whole.id}.2 (code): exit code 3\n    21\n" in message.text
    assert f"    30\n{whole.id}.3 (signal): signal 9 (Killed)\n{whole.id}.4 (slow): timed-out" in message.text
    assert (message.result.exit_status, [record.item_count for record in session.tasks(all=True)]) == (1, [4])
    assert [(one.name, one.state) for one in whole.results()] == [
        *zip(lines, ["completed", "failed", "failed", "timed-out"], strict=True)
    ]
    assert session.task(f"{whole.id[:5]}.2").logs() == whole.logs() == "".join(f"{n}\n" for n in range(1, 31))

    many = session.map("seq -f 'é%0200g' 99; false", range(30)).wait(60)
    assert (len(many.items.failures), many.output.splitlines()[-1]) == (20, "and 10 more")
    assert len(many.output.encode()) < limits.OUTPUT_BYTES
    assert session.map("false", []).wait(60).ok


def test_items_reach_their_commands_exactly(session):
    items = [b"a b", b"\xff\\x41\\", "é'\"$(touch mark)\n.".encode(), b"x" * limits.ITEM_BYTES]
    for command in ('printf %s {} "$PITASKS_ITEM"', ["printf", "%s", "{}", "{}"]):
        whole = session.map(command, items, jobs=1)
        assert whole.wait(60).ok
        assert b"".join(chunk.data for chunk in whole.chunks()) == b"".join(item * 2 for item in items)
    shards = session.map("echo {}/{total} $PITASKS_SHARDS $FRUIT; cat", shards=3, env={"FRUIT": "kiwi"}, input="in")
    assert shards.wait(60).ok
    assert [one.output for one in shards.results()] == [f"{number}/3 3 kiwi\nin" for number in (1, 2, 3)]
    assert os.listdir() == []


def test_jobs_caps_the_items_at_once_and_a_kill_stops_all_of_them(session, server):
    for jobs, at_once in ((3, 3), (None, len(os.sched_getaffinity(0))), (70, 70)):
        whole = session.map(["sleep", "600"], range(200), jobs=jobs)
        until(lambda whole=whole, count=at_once: Counter(states(whole))["running"] == count)
        assert (whole.result().state, server.call("SCARD", keys.GROUP + whole.id)) == ("running", at_once)
        waiting = session.run("true", after=whole)
        assert whole.kill()
        result = whole.wait(60)
        assert (result.state, str(result.items)) == ("killed", "0 of 200 items completed, 200 unfinished")
        assert Counter(states(whole)) == {"killed": at_once, "cancelled": 200 - at_once}
        assert waiting.wait(60).state == "cancelled"


def test_max_fails_stops_what_runs_and_starts_no_more(session):
    whole = session.map("[ {} != 0 ] || sleep 600; [ {} = 1 ]", range(50), jobs=2, max_fails=2)
    result = whole.wait(60)
    assert (result.state, str(result.items)) == ("failed", "1 of 50 items completed, 2 failed, 47 unfinished")
    assert states(whole)[:5] == ["cancelled", "completed", "failed", "failed", "cancelled"]


def test_a_map_waits_for_and_holds_up_other_tasks_and_has_a_key(session):
    gate = session.run(after("go"))
    whole = session.map("touch {}", ["a", "b"], after=gate, key="once")
    doomed = session.map("touch {}", ["c"], after=session.run("false"))
    last = session.run("ls", after=whole)
    assert session.map("touch {}", ["a", "b"], key="once") == whole
    with pytest.raises(pitasks.Refused, match="different command"):
        session.map("touch {}", ["a"], key="once")
    assert (doomed.wait(60).state, states(doomed), states(whole)) == ("cancelled", ["cancelled"], ["queued"] * 2)
    Path("go").touch()
    assert last.wait(60).output == "a\nb\ngo\n"


def test_a_worker_that_joins_gets_items_and_one_that_dies_loses_only_its_own(server, start_worker, tmp_path):
    def start(name):
        return start_worker("pool", "--slots", 1, "--lease", 2, env={"PITASKS_MACHINE": name})

    with pitasks.Session() as session:
        whole = session.map(after(tmp_path / "go"), range(6), on="pool")
        first, _ = start("first"), start("second")
        until(lambda: Counter((one.state, one.host) for one in whole.results()[:2]).keys() == RUNNING_ON_BOTH)
        first.loop.kill()
        until(lambda: "lost" in states(whole))
        (tmp_path / "go").touch()
        result = whole.wait(60)
    assert (str(result.items), result.items.failures[0].reason) == ("5 of 6 items completed, 1 failed", "lost")


RUNNING_ON_BOTH = {("running", "first"), ("running", "second")}


def test_a_map_of_servers_is_ready_once_all_are_and_ends_with_its_session(worker):
    with pitasks.Session() as session:
        line = "read word; echo seen $word; echo up; sleep 600"
        whole = session.map(line, range(3), persistent=True, ready="up", watch="seen kiwi", stdin=True)
        with pytest.raises(pitasks.Refused, match="is a map"):
            whole.input("kiwi\n")
        for number, word in ((1, "kiwi"), (2, "plum")):
            whole.item(number).input(f"{word}\n")
            whole.item(number).wait_ready(60)
        assert "seen kiwi" in next(session.messages(60)).text
        with pytest.raises(TimeoutError):
            whole.wait_ready(0)
        whole.item(3).input("lime\n")
        assert whole.wait_ready(60).state == "running"
    until(whole.done)
    assert states(whole) == ["cancelled"] * 3


def test_each_item_has_its_own_retries_and_resources(server, start_worker):
    start_worker("--has", "licence=1")
    line = "mkdir held || exit 9; sleep 0.05; rmdir held; test -e tried-{} || { touch tried-{}; false; }"
    with pitasks.Session() as session:
        assert session.map(line, ["a", "b", "c"], jobs=3, retries=1, needs="licence=1", priority="high").wait(60).ok
        doomed = session.map("echo $$ >> pids; false", [1], retries=1)
        assert (doomed.wait(60).items.failed, len(Path("pids").read_text().split())) == (1, 2)


def test_a_map_says_why_it_waits_and_takes_turns_with_other_sessions(server, start_worker):
    start_worker("--slots", 1)
    with pitasks.Session() as session, pitasks.Session() as another:
        session.run(after("go"))
        until(lambda: session.tasks()[0].state == "running")
        whole = session.map("echo item >> order", range(20), jobs=20)
        single = another.run("echo single >> order")
        assert standings(session.broker, [whole.id])[whole.id].waits_for == "a slot"
        Path("go").touch()
        assert whole.wait(60).ok and single.wait(60).ok
    assert Path("order").read_text().split().index("single") <= 1


def test_no_item_runs_twice_when_redis_rolls_back_to_before_it_was_stored(server, worker):
    with pitasks.Session() as session:
        whole = session.map(f"{after('go')}; echo {{}} >> runs", range(3), jobs=1)
        rollback = Rollback(server)
        Path("go").touch()
        until(whole.done)
        rollback.now()
        assert whole.wait(60).items.failed >= 2
    assert Path("runs").read_text().split() == ["0", "1", "2"]


def test_a_draining_worker_still_runs_the_map_that_its_task_waits_for(session, worker):
    parent = session.run(f"touch up; {after('go')}; {PITASKS} map --wait --range 1-5 --jobs 1 -- echo {{}}")
    until(Path("up").exists)
    worker.process.terminate()
    until(lambda: "taking no more" in worker.log)
    Path("go").touch()
    assert parent.wait(60).output == "1\n2\n3\n4\n5\n"


def test_a_sandboxed_task_can_map_and_rerun_and_its_items_stay_inside(session, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    script = f"""
        id=$(printf '%s\\n' {outside}/mark /dev/null | {PITASKS} map -- 'echo tried; echo > {{}}')
        {PITASKS} wait $id | head -1; {PITASKS} logs $id.2; {PITASKS} rerun $id --failed --wait 2>/dev/null; echo $id"""
    headline, *tried, inner = session.run(script, sandbox="read-only").wait(60).output.splitlines()
    assert "1 of 2 items completed, 1 failed" in headline
    assert (tried, os.listdir(outside)) == (["tried"] * 2, [])
    with pytest.raises(pitasks.Refused, match="inside a sandbox"):
        session.task(inner).rerun()


def test_a_large_map_is_stored_as_its_text_and_one_past_a_limit_is_refused(server):
    with pitasks.Session() as session:
        whole = session.map("true", range(100_000))
        assert len(server.call("KEYS", keys.TASK + "*")) == 2
        whole.kill()
        assert str(whole.wait(60).items) == "0 of 100,000 items completed, 100,000 unfinished"
        before = server.call("DBSIZE")
        for items, said in (
            (range(10**18), "250,000 items at most"),
            (iter(time.time, None), "250,000 items at most"),
            (iter(lambda: "x" * 30_000, None), "32 MiB in all"),
            (["x" * 40_000], "item 1 is over the limit"),
            (["a", "b\0"], "item 2 holds a NUL"),
            ([None], "item 1 is of type NoneType"),
            ("abc", "the items are of type str"),
            (None, "nothing to run over"),
        ):
            with pytest.raises(pitasks.BadInput, match=said):
                session.map("true", items)
        with pytest.raises(pitasks.BadInput, match="--jobs is 0"):
            session.map("true", [1], jobs=0)
        assert server.call("DBSIZE") == before
