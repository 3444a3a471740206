"""What an earlier version stored opens whole, and its unfinished work carries on."""

import pytest

import pitasks
from pitasks.records.version import FORMAT
from tests.broker.freeze import FLEET_KEY, SESSION, thaw
from tests.parts import until


@pytest.fixture(params=range(1, FORMAT + 1))
def thawed(request, server, monkeypatch):
    monkeypatch.setenv("PITASKS_FLEET_KEY", FLEET_KEY)
    thaw(server, request.param)
    return pitasks.Session(SESSION, join=True)


def named(session, name):
    [record] = [record for record in session.tasks() if record.name == name]
    return session.task(record.id)


def test_its_records_results_and_logs_read_as_they_were_written(thawed):
    assert [(record.name, record.status, record.state) for record in thawed.tasks(all=True)] == [
        ("placed", "terminal", "completed"),
        ("long", "terminal", "failed"),
        ("owed", "completing", "completed"),
        ("queued", "running", "queued"),
        ("blocked", "running", "queued"),
    ]
    assert named(thawed, "long").result().exit_code == 3
    assert named(thawed, "long").logs() == "".join(f"{number}\n" for number in range(1, 3001))
    assert thawed.run("echo placed", key="once").result().output == "placed\n"


def test_its_waiting_messages_are_delivered(thawed):
    result, mail = thawed.messages(timeout=0)
    assert (result.result.output, result.result.tool_call_id, result.wake) == ("owed\n", "call-1", True)
    assert "hello" in mail.text
    result.ack()
    assert named(thawed, "owed").result().status == "terminal"


def test_its_queued_tasks_run(thawed, start_worker):
    start_worker("later")
    results = thawed.wait([named(thawed, "queued"), named(thawed, "blocked")], timeout=30)
    assert [result.output for result in results] == ["kiwi\ntyped\n", "blocked\n"]


def test_its_schedule_fires(thawed, start_worker):
    assert [schedule.name for schedule in thawed.schedules.list()] == ["tick"]
    start_worker("later")
    until(lambda: any(record.name == "tick" for record in thawed.tasks()))
    assert named(thawed, "tick").wait(30).output == "tick\n"
