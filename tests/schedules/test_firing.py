"""Schedules on real workers."""

import os
import struct
import subprocess
import sys
import time
import zoneinfo

import msgspec
import pytest

import pitasks
from pitasks.broker import keys, tasks
from pitasks.broker import schedules as store
from pitasks.broker.requests import PING
from pitasks.broker.sessions import SERVER_TIME
from pitasks.schedules.duty import fire
from pitasks.schedules.stored import Launch
from pitasks.tasks import environment
from tests.parts import until
from tests.schedules.parts import HOUR, current, make_due, tick


@pytest.fixture
def unserved(server):
    with pitasks.Session() as opened:
        yield opened


def test_with_three_workers_and_one_killed_each_occurrence_fires_once(unserved, start_worker, short_intervals, project):
    session, period = unserved, 4000
    workers = [start_worker() for _ in range(3)]
    added = [
        session.schedules.add("echo $PITASKS_TASK >> ran", every=period / 1000, name=f"s{n}", on="default")
        for n in range(12)
    ]

    def all_ran(times):
        return all(each.runs + each.skips >= times for each in session.schedules.list())

    until(lambda: any(each.runs for each in session.schedules.list()))
    workers[0].loop.kill()
    until(lambda: all_ran(2))
    skipped = {each.name: each.skips for each in session.schedules.list()}
    launched = session.tasks(all=True)
    results = session.wait([record.id for record in launched], 60)
    for each in added:
        ticks = [(record.created_at - each.next_at) // period for record in launched if record.name == each.name]
        assert len(ticks) == len(set(ticks)) >= 2 - skipped[each.name]
        assert ticks[0] >= 0
    ran = (project / "ran").read_text().split()
    assert len(ran) == len(set(ran))
    assert {result.id for result in results if result.state != "lost"} <= set(ran)


@pytest.mark.parametrize("launched_first", [False, True])
def test_an_occurrence_whose_worker_died_half_way_is_finished_by_another(
    unserved, start_worker, monkeypatch, launched_first
):
    added = unserved.schedules.add("echo hi", every="1h")
    due = make_due(unserved.broker, added.id)
    monkeypatch.setattr(store, "PATIENCE_MS", 1)
    [occurrence], _ = store.take_due(unserved.broker)
    stored = msgspec.msgpack.decode(occurrence.launch, type=Launch)
    if launched_first:
        with monkeypatch.context() as dying:
            dying.setattr(store, "advance_schedule", lambda **_: PING)
            fire(unserved.broker, occurrence, stored)
    start_worker()
    until(lambda: current(unserved.broker, added.id).runs)
    fire(unserved.broker, occurrence, stored)  # it was only frozen
    assert [result.output for result in unserved.wait(timeout=30)] == ["hi\n"]
    after = current(unserved.broker, added.id)
    assert (after.runs, after.skips, after.next_at) == (1, 0, due + HOUR)


def zone_file(change_at, before, after):
    """A time zone whose clock changes once, in the format of RFC 8536."""
    header = b"TZif" + bytes(16) + struct.pack(">6l", 0, 0, 0, 1, 2, 4)
    return header + struct.pack(">lB", change_at, 1) + struct.pack(">lBBlBB", before, 0, 0, after, 0, 0) + b"TST\0"


@pytest.mark.parametrize(("shift", "hours_to_next"), [(3600, 23), (-3600, 25)], ids=["spring", "autumn"])
def test_a_daily_schedule_fires_once_on_a_daylight_saving_day(unserved, start_worker, tmp_path, shift, hours_to_next):
    """The zone is made so that today is that day, and 02:30 is a moment away: skipped, or about to come twice."""
    start_worker(env={"PYTHONTZPATH": str(tmp_path)})
    moment, name = int(time.time()) + 4, f"Shift{hours_to_next}"
    offset = (9000 - moment + 43200) % 86400 - 43200
    (tmp_path / name).write_bytes(zone_file(moment - shift // 2, offset, offset + shift))
    zoneinfo.reset_tzpath([str(tmp_path)])
    try:
        added = unserved.schedules.add("echo hi", at="02:30", timezone=name)
    finally:
        zoneinfo.reset_tzpath()
    assert added.next_at == moment * 1000
    until(lambda: current(unserved.broker, added.id).runs)
    assert current(unserved.broker, added.id).next_at == added.next_at + hours_to_next * HOUR
    assert [result.output for result in unserved.wait(timeout=30)] == ["hi\n"]


@pytest.mark.parametrize("when", [{"every": "1h"}, {"cron": "0 0 1 1 *"}])
def test_after_downtime_it_fires_once_and_not_for_each_missed_tick(unserved, server, start_worker, when):
    added = unserved.schedules.add("echo hi", **when)
    make_due(unserved.broker, added.id, ago=3 * 365 * 24 * HOUR)
    server.kill()
    server.start()
    start_worker(), start_worker()
    until(lambda: current(unserved.broker, added.id).runs)
    after = current(unserved.broker, added.id)
    assert (after.runs, after.skips, len(unserved.tasks())) == (1, 0, 1)
    assert after.next_at > unserved.broker.run(SERVER_TIME)


def test_it_skips_while_its_last_run_is_still_going(session):
    added = session.schedules.add("sleep 600", every="1h")
    first = tick(session.broker, added.id).last_task
    skipped = tick(session.broker, added.id)
    assert (skipped.runs, skipped.skips, skipped.last_task) == (1, 1, first)
    session.task(first).kill()
    session.task(first).wait(30)
    assert tick(session.broker, added.id).runs == 2


def test_a_run_is_a_command_with_the_schedules_options_and_its_creators_environment(session, monkeypatch, project):
    (project / "sub").mkdir()
    with monkeypatch.context() as earlier:
        earlier.setenv("FRUIT", "kiwi")
        added = session.schedules.add('echo $FRUIT $OWN "$PWD"', every=3600, cwd="sub", env={"OWN": "x7"}, wake=True)
    folder = os.path.dirname(min(store.environment_files(session.broker)))
    for entry in os.scandir(folder):
        os.utime(entry, (0, 0))
    environment.trim(session.broker)
    for _ in range(2):
        result = session.task(tick(session.broker, added.id).last_task).wait(30)
        assert (result.output, result.launched_by, result.triggers_run) == (f"kiwi x7 {project}/sub\n", "command", True)
    assert b"x7" not in msgspec.json.encode(session.schedules.list())


def test_a_launch_that_is_refused_is_reported_and_tried_again_next_time(session, project):
    subprocess.run(["git", "init", "-q"], check=True)
    (project / "a").write_text("one\n")
    added = session.schedules.add("cat a", every="1h", workspace=True)
    away = project.rename(project.with_name("away"))
    assert str(project) in tick(session.broker, added.id).error
    away.rename(project)
    (project / "a").write_text("two\n")
    mended = tick(session.broker, added.id)
    assert (mended.error, session.task(mended.last_task).wait(30).output) == (None, "two\n")


def test_a_schedule_that_a_worker_cannot_read_holds_up_no_other(unserved, server, start_worker):
    broken, sound = (unserved.schedules.add("true", every="1h") for _ in range(2))
    server.call("HSET", keys.SCHEDULE + broken.id, "launch", "rubbish")
    make_due(server.broker, broken.id, ago=1000), make_due(server.broker, sound.id)
    start_worker()
    until(lambda: current(server.broker, sound.id).runs)
    assert current(server.broker, broken.id).runs == 0


@pytest.mark.parametrize("reason", ["quit", "new", "fork"])
def test_a_sessions_schedules_go_with_it_and_leave_no_key(server, reason):
    session = pitasks.Session("talk")
    session.schedules.add("true", every="1h")
    session.close(reason)
    assert server.call("KEYS", "pitasks:schedule*") == []


def test_a_sessions_schedules_survive_a_reload(session):
    added = session.schedules.add("echo hi", every="1h")
    session.release()
    with pitasks.Session(session.id, incarnation=session.incarnation) as reloaded:
        tick(session.broker, added.id)
        assert [result.output for result in reloaded.wait(timeout=30)] == ["hi\n"]


def leave_to_resume():
    session = pitasks.Session("talk")
    session.schedules.add("echo hi", every="1h")
    session.close("resume")


def crash():
    script = "import os, pitasks; pitasks.Session('talk').schedules.add('echo hi', every='1h'); os._exit(0)"
    subprocess.run([sys.executable, "-c", script], check=True)


def wait_until_put_off(server, schedule_id):
    due = make_due(server.broker, schedule_id)
    until(lambda: float(server.call("ZSCORE", keys.SCHEDULES, schedule_id) or "inf") > due)


@pytest.mark.parametrize("leave", [leave_to_resume, crash])
def test_a_sessions_schedules_pause_until_it_is_resumed(worker, server, leave):
    leave()
    [added] = until(lambda: [each for each in store.list_schedules(server.broker) if each.paused])
    wait_until_put_off(server, added.id)
    assert (tasks.history(server.broker, "talk"), store.any_active(server.broker)) == ([], False)
    with pitasks.Session("talk") as resumed:
        until(resumed.tasks)
        assert [result.output for result in resumed.wait(timeout=30)] == ["hi\n"]


def test_a_schedule_that_is_paused_for_a_week_goes(worker, server):
    leave_to_resume()
    [added] = store.list_schedules(server.broker)
    server.call("HSET", keys.SCHEDULE + added.id, "restingSince", added.created_at - 7 * 24 * HOUR)
    wait_until_put_off(server, added.id)
    assert server.call("KEYS", "pitasks:schedule*") == []


def test_a_replaced_owner_can_neither_add_schedules_nor_end_its_successors(server):
    old = pitasks.Session("talk")
    with pitasks.Session("talk", force=True) as new:
        added = new.schedules.add("true", every="1h")
        with pytest.raises(pitasks.SessionEnded):
            old.schedules.add("true", every="1h")
        old.close()
        assert [each.id for each in new.schedules.list()] == [added.id]


def test_another_users_schedule_needs_force_to_remove(unserved, server):
    added = unserved.schedules.add("true", every="1h")
    server.call("HSET", keys.SCHEDULE + added.id, "user", "someone-else")
    with pytest.raises(pitasks.Refused, match="--force"):
        unserved.schedules.remove(added.id)
    assert unserved.schedules.remove(added.id[:5], force=True) == added.id
    assert server.call("KEYS", "pitasks:schedule*") == []
