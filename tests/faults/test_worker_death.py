"""A worker is killed, vanishes with its machine, or comes back too late."""

import subprocess

import msgspec
import pytest
from msgspec.structs import replace

from pitasks.broker import fleet, keys, working
from pitasks.broker.address import Address
from pitasks.broker.tasks import new_task_id
from pitasks.machine.liveness import Process
from pitasks.records.errors import BrokerError
from pitasks.workers.journal import Journal, Started
from pitasks.workers.options import Options
from pitasks.workers.recovery import recover
from tests.faults.helpers import await_beats, info_of, kill_whole, machine
from tests.parts import is_gone, until


def result_ids(client):
    return [message.task_id for message in client.mailbox.entries()]


@pytest.mark.parametrize("victim", ["loop", "process"], ids=["the loop", "the guardian"])
def test_a_killed_workers_tasks_are_stopped_and_lost_with_their_output(server, worker, client, new_job, victim):
    jobs = [new_job() for _ in range(3)]
    tasks = [job.launch(client) for job in jobs]
    getattr(worker, victim).kill()
    results = client.wait(tasks, timeout=20)  # Less than the lease.
    assert [(one.state, one.output, one.exit_code, one.exit_status) for one in results] == [
        ("lost", "started\n", None, 125)
    ] * 3
    assert all(job.is_gone for job in jobs)
    until(lambda: is_gone(worker.loop.pid) and worker.process.poll(), "both processes to end")
    assert fleet.list_workers(server.broker) == []


@pytest.mark.parametrize("victim", ["loop", "process"], ids=["the loop", "the guardian"])
def test_a_worker_killed_in_an_outage_stops_its_tasks_and_the_next_one_reports(
    server, start_worker, client, new_job, victim
):
    worker, running, finished = start_worker(), new_job(), new_job()
    tasks = [running.launch(client), finished.launch(client)]
    server.kill()
    finished.release(7)
    journal = Options(Address(server.url)).folder("journals") / f"{worker.name}.jsonl"
    until(lambda: b'"finished"' in journal.read_bytes(), "the outcome to reach the disk")
    getattr(worker, victim).kill()
    until(lambda: running.is_gone and is_gone(worker.loop.pid) and worker.process.poll(), "the worker to clear up")
    server.start()
    start_worker()
    lost, failed = client.wait(tasks, timeout=20)
    assert (lost.state, lost.output) == ("lost", "started\n")
    assert (failed.state, failed.exit_code, failed.output) == ("failed", 7, "started\nended\n")
    assert tasks[1].logs() == "started\nended\n"


def test_a_waiting_client_finds_that_a_machine_has_vanished(start_worker, client, job, home):
    worker = start_worker("--lease", 2, env=machine("far", home))
    task = job.launch(client, on="far")
    kill_whole(worker)
    result = task.wait(timeout=30)
    assert (result.state, result.output, result.host) == ("lost", "started\n", "far")
    assert "far stopped answering" in result.error


def test_another_worker_finds_it_too_and_the_machines_next_worker_clears_its_leftovers(
    server, start_worker, client, job, home
):
    worker = start_worker("--lease", 2, env=machine("far", home))
    start_worker()
    task = job.launch(client, on="far")
    kill_whole(worker)
    until(lambda: task.result().state == "lost" and not info_of(server, worker))
    assert job.is_running
    start_worker(env=machine("far", home))
    until(lambda: job.is_gone)
    assert (job.runs, result_ids(client)) == (1, [task.id])


def test_a_task_started_in_the_moment_before_its_worker_vanished_is_cleared_too(start_worker, client, job, home):
    worker = start_worker("--lease", 1, env=machine("far", home))
    task = client.run(f"kill -STOP {worker.loop.pid}; {job.command}", on="far")
    job.await_start()
    kill_whole(worker)
    assert task.wait(timeout=30).state == "lost"
    start_worker(env=machine("far", home))
    until(lambda: job.is_gone, timeout=10)


def test_the_next_worker_does_not_wait_for_the_lease(start_worker, client, job):
    worker = start_worker("--lease", "1h")
    task = job.launch(client)
    kill_whole(worker)
    start_worker()
    assert task.wait(timeout=30).state == "lost"
    assert job.is_gone


def test_a_second_worker_leaves_a_living_ones_tasks_alone(server, start_worker, client, job):
    start_worker()
    task = job.launch(client)
    recover(server.broker, Options(Address(server.url)))
    job.release()
    assert task.wait(timeout=30).ok


@pytest.mark.parametrize("is_same_start", [False, True])
def test_a_stale_record_stops_a_process_only_if_its_start_time_matches(server, is_same_start):
    options = Options(Address(server.url))
    with subprocess.Popen(["sleep", "600"], start_new_session=True) as stranger:
        try:
            recorded = Process.of(stranger.pid)
            journal = Journal(options.folder("journals"), "dead")
            start = recorded.start if is_same_start else recorded.start + "0"
            journal.add(Started(new_task_id(subagent=False), msgspec.structs.replace(recorded, start=start)))
            journal.close(is_settled=False)
            recover(server.broker, options)
            assert is_gone(stranger.pid) == is_same_start
            assert list(options.folder("journals").iterdir()) == []
        finally:
            stranger.kill()


def test_every_dead_workers_processes_are_stopped_though_redis_takes_no_report(server):
    options = Options(Address(server.url))
    leftovers = [subprocess.Popen(["sleep", "600"], start_new_session=True) for _ in range(2)]
    try:
        for leftover in leftovers:
            journal = Journal(options.folder("journals"), f"dead-{leftover.pid}")
            journal.add(Started(new_task_id(subagent=False), Process.of(leftover.pid)))
            journal.close(is_settled=False)
        server.call("ACL", "SETUSER", "default", "-@all")  # Refusals come at once, where an outage is waited for.
        with pytest.raises(BrokerError):
            recover(server.broker, options)
        assert all(is_gone(leftover.pid) for leftover in leftovers)
    finally:
        for leftover in leftovers:
            leftover.kill()
            leftover.wait()


@pytest.mark.parametrize("ends_while_frozen", [False, True])
def test_a_long_task_runs_once_and_has_one_outcome_when_its_worker_freezes(
    server, start_worker, client, job, home, ends_while_frozen
):
    first = start_worker("--lease", 2, env=machine("first", home))
    task = job.launch(client, on="default")
    start_worker("--lease", 2, env=machine("second", home))
    first.freeze()
    until(lambda: task.result().state == "lost")
    lost = task.result()
    if ends_while_frozen:
        job.release()
    first.thaw()
    until(lambda: job.is_gone, "the worker to stop it")
    assert client.run("true", on="first").wait(timeout=30).ok
    result = replace(task.result(), late_outcome=None, late_ending=None)
    assert (job.runs, result, result_ids(client)) == (1, lost, [task.id])
    assert info_of(server, first).used == {"own": 0, "shell": 0, "agent": 0}


def test_a_claim_that_was_given_up_during_a_freeze_is_never_started(server, start_worker, client, job):
    worker = start_worker("--lease", 2)
    worker.freeze()
    task = client.run(job.command)
    # Usually its waiting claim has taken the task already. If it froze between two claims, this stands in for one.
    server.broker.run(working.claim(worker=worker.name, link=server.call("HGET", keys.WORKER + worker.name, "link")))
    assert task.wait(timeout=30).state == "lost"
    worker.thaw()
    assert client.run("true").wait(timeout=30).ok
    assert job.runs == 0


def test_a_task_that_outlasts_many_leases_is_left_alone(server, start_worker, client, job, home):
    worker = start_worker("--lease", 2)
    start_worker(env=machine("watcher", home))
    task = job.launch(client)
    await_beats(server, worker, 10)
    job.release()
    assert (task.wait(timeout=30).state, job.runs) == ("completed", 1)
    assert server.call("EXISTS", keys.ASSIGNED + worker.name) == 0
