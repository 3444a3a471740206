"""A worker that is out of touch is not dead: its machine's tasks are waited for, and end as they really did."""

import json
import subprocess
import time

import pytest

import pitasks
from pitasks.broker import keys
from pitasks.cli import kill
from pitasks.hosts.tools.calls import Call
from pitasks.hosts.tools.table import call_tool
from pitasks.records import limits
from pitasks.relay.messages import result_text
from pitasks.tasks import silence
from tests import parts
from tests.faults.helpers import info_of, kill_whole, machine
from tests.parts import BIN, Worker, until
from tests.silent_worker import with_short_lease


@pytest.fixture
def far(server, proxy, home):
    """Behind the proxy, with no --lease."""
    with Worker(proxy.url, env=machine("far", home) | with_short_lease(home, 1), broker=server.broker) as worker:
        yield worker


def until_unreachable(task):
    """A wait is what watches leases here."""

    def is_unreachable():
        state = task.result().state
        with pytest.raises(TimeoutError):
            task.wait(timeout=0.3)
        return state == "unreachable"

    until(is_unreachable)


def events(session):
    return [one for one in session.mailbox.entries() if one.type == "task_event"]


def test_through_a_cut_each_task_ends_as_it_really_did(server, client, proxy, far, new_job, caplog):
    long, short, killed, forced, shared, shared_long = jobs = [new_job() for _ in range(6)]
    for job in jobs:
        job.launch(client, on="default" if job in (shared, shared_long) else "far")
    proxy.cut()
    short.release(3)
    shared.release(4)
    released_at = time.time() * 1000
    until_unreachable(long.task)
    assert "the task on far is unreachable" in caplog.text and caplog.text.count("unreachable") == 1
    assert [job.task.result().state for job in jobs] == ["unreachable"] * 4 + ["lost"] * 2
    [notice] = events(client)
    assert all(job.task.id in notice.text for job in jobs[:4]) and shared.task.id not in notice.text
    session = ("--session", client.id)
    assert parts.pitasks("ps", *session).stdout.count("unreachable") == 4
    assert "unreachable" in parts.pitasks("workers").stdout
    waited = parts.pitasks("wait", long.task.id, "--timeout", 1, *session)
    assert waited.returncode == 75 and "is unreachable" in waited.stderr
    reply = call_tool("bg_wait", {"ids": [long.task.id], "timeout": 0.2}, Call(session=client, cwd="/"))
    assert f"Unreachable until their worker is back: {long.task.id}" in reply.text
    queued = client.run("echo later", on="far", cwd="/")
    assert "no worker serves" in queued.notice and "any moment" not in parts.pitasks("show", queued.id).stdout
    killed.task.kill()
    assert "was lost" in parts.pitasks("kill", "--force", forced.task.id, *session).stdout
    assert killed.task.result().state == "unreachable" and events(client) == [notice]
    assert all(job.is_running for job in (long, killed, forced, shared_long))

    proxy.heal()
    result = short.task.wait(timeout=30)
    assert (result.exit_code, result.output, result.unreachable_since) == (3, "started\nended\n", None)
    assert result.ended_at < released_at + 1000 < time.time() * 1000, "its duration leaves the outage out"
    assert (killed.task.wait(timeout=30).state, queued.wait(timeout=30).output) == ("killed", "later\n")
    until(lambda: forced.is_gone and shared_long.is_gone)
    assert (long.task.result().state, events(client)) == ("running", [])
    long.release()
    assert long.task.wait(timeout=30).ok and [job.runs for job in jobs] == [1] * 6

    late = shared.task.wait(timeout=30)
    assert (late.state, late.late_outcome.reason, late.late_ending.exit_code) == ("lost", "failed", 4)
    assert "arrived late: failed with exit code 4" in result_text(late) and "\nended\n" in result_text(late)
    assert "lost (failed)" in parts.pitasks("ps", *session).stdout
    assert shared.task.logs() == "started\nended\n"
    assert "lateOutcome" not in json.loads(parts.pitasks("show", shared_long.task.id, "--json").stdout)


def test_a_map_is_told_of_once_and_given_up_after_seven_days(server, client, proxy, far):
    items = client.map("echo {}; sleep 600", ["a", "b"], on="far", cwd="/", jobs=2)
    until(lambda: info_of(server, far).running == 2)
    proxy.cut()
    until_unreachable(client.task(f"{items.id}.1"))
    [notice] = events(client)
    assert f"map {items.id}" in notice.text
    since = until(lambda: info_of(server, far).unreachable_since)
    server.call("HSET", keys.WORKER + far.name, "unreachable", since - limits.RETENTION_MS + 60_000)
    silence.judge(client.broker, info_of(server, far))
    assert not items.done()
    server.call("HSET", keys.WORKER + far.name, "unreachable", since - limits.RETENTION_MS)
    assert items.wait(timeout=30).items.failed == 2
    assert "out of touch for 7 days" in client.task(f"{items.id}.1").result().error
    until(lambda: info_of(server, far) is None and not events(client))


def test_the_machines_next_worker_brings_what_a_dead_one_knew(client, proxy, far, start_worker, home, new_job):
    own, shared, unfinished = new_job(), new_job(), new_job()
    for job, queue in ((own, "far"), (shared, "default"), (unfinished, "far")):
        job.launch(client, on=queue)
    proxy.cut()
    own.release()
    shared.release()
    until_unreachable(own.task)
    kill_whole(far)
    proxy.heal()
    start_worker(url=proxy.url, env=machine("far", home))
    assert [job.task.wait(timeout=30).state for job in (own, shared, unfinished)] == ["completed", "lost", "lost"]
    assert until(lambda: shared.task.result().late_outcome).reason == "completed" and unfinished.is_gone


def test_force_gives_up_a_task_whose_worker_is_silent_within_its_lease(worker, client, job, monkeypatch):
    monkeypatch.setattr(kill, "_PATIENCE_SECONDS", 0.5)
    job.launch(client)
    worker.freeze()
    time.sleep(1.2)  # A claim that it had already sent renews its lease once more.
    assert job.task.kill(force=True) and not job.task.done()
    kill._await_ends(client, [job.task.id], force=True)
    assert "given up by force" in job.task.result().error
    worker.thaw()
    until(lambda: job.is_gone)


def test_only_proof_of_its_workers_death_loses_a_task_of_this_machine(server, client, home, job):
    with Worker(server.url, env=with_short_lease(home, 1)) as worker:
        job.launch(client)
        worker.freeze()
        until_unreachable(job.task)
        kill_whole(worker)
        assert job.task.wait(timeout=30).state == "lost"


def test_logs_and_kill_work_on_a_machines_own_tasks_while_its_broker_is_away(server, worker, new_job):
    client, killed, quick = pitasks.Session("away", join=True), new_job(), new_job()
    killed.launch(client)
    quick.launch(client)
    server.kill()
    follow = subprocess.Popen([BIN / "pitasks", "logs", "-f", quick.task.id], stdout=subprocess.PIPE, text=True)
    with follow:
        assert follow.stdout.readline() == "started\n"
        quick.release()
        assert (follow.stdout.read(), follow.wait()) == ("ended\n", 0)
    assert "has stopped" in parts.pitasks("kill", killed.task.id[:8]).stdout and killed.is_gone
    assert parts.pitasks("logs", killed.task.id).stdout == "started\n"
    assert "can't reach the broker" in parts.pitasks("kill", "b0000").stderr
    server.start()
    result = killed.task.wait(timeout=30)
    assert (result.state, result.kill_origin, quick.task.wait(timeout=30).ok) == ("killed", "user", True)
