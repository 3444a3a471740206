"""What the overview holds, and what it costs the broker to keep it fresh."""

import pytest

from pitasks import Session
from pitasks.broker import keys
from pitasks.broker.connection import Broker
from pitasks.dashboard import watch as watch_module
from pitasks.dashboard.overview import overview
from pitasks.dashboard.trees import Forest
from pitasks.dashboard.watch import Watch
from tests.dashboard.parts import commands_run_by, report_cost, stuck_result, when_running
from tests.parts import BIN, until


@pytest.fixture
def watch(server):
    broker = Broker(server.broker.address)
    yield Watch(broker)
    broker.disconnect()


@pytest.fixture
def look(watch):
    def look(**view):
        watch.refresh()
        return overview(watch, **view)

    return look


def tree(session):
    return [(depth, task.name, task.state) for depth, task in session["tasks"]]


def test_a_refresh_scans_nothing_and_rereads_only_the_session_that_changed(server, watch):
    def fill(numbers):
        for number in numbers:
            for _ in range(5):
                Session(f"s{number}", join=True).run("true", on="nowhere")
        return commands_run_by(server, watch.refresh)

    first = fill(range(3))
    quiet_when_small = commands_run_by(server, watch.refresh)
    second = fill(range(3, 40))
    quiet = commands_run_by(server, watch.refresh)
    Session("s7", join=True).run("true", on="nowhere")
    after_a_launch = commands_run_by(server, watch.refresh)

    assert (first["hvals"], second["hvals"], after_a_launch["hvals"], after_a_launch["hget"]) == (3, 37, 1, 6)
    assert quiet == quiet_when_small and "hvals" not in quiet
    assert not [name for name in first | second | quiet | after_a_launch if name == "keys" or name.endswith("scan")]
    assert len(watch.tasks) == 201


def test_a_huge_list_is_counted_whole_but_kept_and_reread_in_proportion(server, watch, look, monkeypatch):
    monkeypatch.setattr(watch_module, "_ENTRIES_PER_SECOND", 1)
    session = Session("big", join=True)
    first, *_ = [session.run("true", on="nowhere", tool_call_id="call") for _ in range(150)]
    [shown] = look()["sessions"]
    assert (shown["queued"], shown["pending"], len(shown["tasks"]) + shown["more"]) == (150, 150, 150)
    assert len(watch.tasks) == 100
    first.kill()
    assert "hvals" not in commands_run_by(server, watch.refresh)
    watch.expire()
    assert look()["sessions"][0]["queued"] == 149


def test_a_resting_lists_tasks_are_still_seen_to_start_and_end(start_worker, watch, look, monkeypatch):
    monkeypatch.setattr(watch_module, "_ENTRIES_PER_SECOND", 0.001)
    task = Session("big", join=True).run("sleep 600", name="one")
    assert tree(look()["sessions"][0]) == [(0, "one", "queued")]
    start_worker()
    when_running(task)
    assert tree(look()["sessions"][0]) == [(0, "one", "running")]
    task.kill()
    task.wait(30)
    assert tree(look()["sessions"][0]) == [(0, "one", "killed")]


def test_a_childs_session_is_a_branch_of_its_parents_tree_and_its_cost_counts_once(session, look):
    launch = f"{BIN}/pitasks run --session inner --name child -- sleep 600"
    parent = session.run(f"{launch}; sleep 600", name="parent", tool_call_id="call")
    session.run("true", name="later", after=parent)
    report_cost(session.task(until(parent.logs).strip()), 0.5)
    report_cost(parent, 0.25)
    seen = look()
    [shown] = seen["sessions"]
    assert tree(shown) == [(0, "parent", "running"), (1, "child", "running"), (0, "later", "queued")]
    assert [(task.cost, task.blocked) for _, task in shown["tasks"]] == [(0.75, False), (0.5, False), (None, True)]
    assert (shown["pending"], shown["running"], shown["queued"], shown["cost"]) == (1, 2, 1, 0.75)
    assert (seen["running"], seen["queued"], seen["cost"]) == (2, 1, 0.75)


def test_a_task_stops_waiting_for_another_when_that_completes(session, look):
    first = session.run("cat", stdin=True)
    second = session.run("true", on="nowhere", after=first)
    assert look(search=second.id)["sessions"][0]["tasks"][0][1].blocked
    first.close_input()
    first.wait(30)
    assert not look(search=second.id)["sessions"][0]["tasks"][0][1].blocked


def test_tasks_that_outlive_their_session_are_found_and_followed(worker, look):
    with Session("gone") as session:
        running = when_running(session.run("sleep 600", name="runs on", detach=True))
        session.run("true", name="waits on", on="nowhere", detach=True)
    [shown] = look()["sessions"]
    assert (shown["state"], tree(shown)) == ("closed", [(0, "runs on", "running"), (0, "waits on", "queued")])
    running.kill()
    until(lambda: (0, "runs on", "killed") in tree(look()["sessions"][0]))


def test_a_closed_session_stays_in_view_for_a_while(session, look, monkeypatch):
    task = session.run("sleep 600", name="cut short")
    report_cost(task, 0.1)
    look()
    session.close()
    until(lambda: task.result().outcome)
    seen = look()
    assert (seen["sessions"][0]["state"], tree(seen["sessions"][0])) == ("closed", [(0, "cut short", "cancelled")])
    assert [bar.id for bar in seen["timeline"][0]["tasks"]] == [task.id] and seen["cost"] == 0.1
    monkeypatch.setattr(watch_module, "_MEMORY_MS", -1)
    assert look()["sessions"] == []


def test_a_replaced_session_is_reread_even_after_as_many_changes(server, look):
    first = Session("same", name="first")
    assert look()["sessions"][0]["label"] == "first"
    with Session("same", name="second"):
        assert look()["sessions"][0]["label"] == "second"
    first.release()


def test_what_a_broker_has_forgotten_is_not_shown_as_running(server, look):
    Session("s", join=True).run("true", on="nowhere")
    assert look()["sessions"][0]["queued"] == 1
    server.call("FLUSHALL")
    assert [(one["state"], one["tasks"]) for one in look()["sessions"]] == [("closed", [])]


def test_the_filter_finds_sessions_and_tasks_and_a_sessions_page_has_them_all(server, watch, look):
    for number in range(20):
        Session("alpha", join=True).run("true", on="nowhere", name=f"job {number}")
    Session("beta", join=True).run("true", on="nowhere", name="Straße")
    assert [tree(one) for one in look(search="STRASSE")["sessions"]] == [[(0, "Straße", "queued")]]
    assert [(one["id"], len(one["tasks"]), one["more"]) for one in look(search="alp")["sessions"]] == [("alpha", 12, 8)]
    assert (len(look(limit=1)["sessions"]), look(limit=1)["sessionCount"]) == (1, 2)
    assert len(Forest(watch).session("alpha")["tasks"]) == 20


def test_the_timeline_and_the_slots_go_by_worker(start_worker, look, tmp_path):
    near = start_worker("--slots", 2)
    far = start_worker("build", "--slots", 3, env={"PITASKS_MACHINE": "far", "PITASKS_HOME": str(tmp_path)})
    session = Session("s", join=True)
    session.run("true", name="near").wait(30)
    when_running(session.run("sleep 600", name="far", on="build"))
    seen = look()
    assert {track["worker"]: [bar.name for bar in track["tasks"]] for track in seen["timeline"]} == {
        near.name: ["near"],
        far.name: ["far"],
    }
    assert {queue["name"]: queue["free"] for queue in seen["queues"]} == {"here": 2, "default": 2, "build": 2}
    assert until(lambda: sum(track["count"] for track in look(window_ms=1)["timeline"]) == 1)


def test_a_crowded_timeline_is_thinned_and_keeps_its_one_failure(session, look):
    failed = session.run("false")
    session.wait([failed], 30)
    look()
    for _ in range(4):
        session.wait([session.run("true") for _ in range(90)], 60)
        [track] = look(window_ms=600_000)["timeline"]
    assert track["count"] == 361 and len(track["tasks"]) < 100
    assert track["tasks"][0].id == failed.id


def test_whatever_is_stuck_is_named_with_its_cause(server, worker, session, look, monkeypatch):
    session.schedules.add("true", every="1h", name="hourly")
    stuck_result(session, "held", "the host cannot take it yet")
    seen = look()
    assert seen["attention"] == [] and [one["when"] for one in seen["schedules"]] == ["every 1h"]
    assert [(one["state"], one["canResend"]) for one in seen["messages"]] == [("held", False)]

    server.call("XADD", keys.MAIL + session.id, "*", "not", "ours")
    stuck_result(session, "uncertain")
    session.run("true", on="gpu")
    server.call("SET", keys.RQ_SUSPENDED, 1)
    server.call("HSET", keys.SCHEDULE + seen["schedules"][0]["id"], "error", "no such folder")
    session.release()
    worker.freeze()
    monkeypatch.setattr(watch_module, "SILENT_SECONDS", 0)

    def everything():
        server.call("ZADD", keys.SESSIONS, 1, session.id)
        lines = [" ".join(item) for item in look()["attention"]]
        return len(lines) == 7 and "\n".join(lines)

    text = until(everything)
    for cause in ("suspended", "`pitasks-worker gpu`", "stopped answering", "away, with 3 messages", "no such folder"):
        assert cause in text
    assert [one["state"] for one in look()["messages"]] == ["undecodable", "uncertain", "held"]
