"""SIGTERM drains a worker, and a second one cancels its tasks."""

from pitasks.broker import fleet
from tests.faults.helpers import WAITS_FOR_A_CHILD, await_beats, info_of, machine
from tests.parts import until


def drain(server, worker):
    worker.process.terminate()
    until(lambda: info_of(server, worker).draining, "it to drain")


def test_an_idle_worker_leaves_at_once_and_leaves_no_trace(server, worker):
    worker.process.terminate()
    assert worker.process.wait(30) == 0
    assert server.call("KEYS", f"*{worker.name}*") == []
    assert fleet.list_queues(server.broker) == []


def test_a_draining_worker_finishes_its_tasks_takes_no_more_and_cancels_persistent_jobs_last(
    server, worker, start_worker, client, new_job
):
    plain, persistent = new_job(), new_job()
    tasks = [plain.launch(client), persistent.launch(client, persistent=True)]
    drain(server, worker)
    later = client.run("true")
    await_beats(server, worker, 2)
    assert persistent.is_running
    plain.release()
    assert worker.process.wait(30) == 0
    assert [one.state for one in client.wait(tasks, timeout=0)] == ["completed", "cancelled"]
    assert persistent.is_gone and later.result().state == "queued"
    start_worker()
    assert later.wait(timeout=30).ok


def test_a_second_signal_cancels_all(server, worker, client, job):
    task = job.launch(client)
    drain(server, worker)
    worker.process.terminate()
    assert worker.process.wait(30) == 0
    result = task.wait(timeout=0)
    assert (result.state, result.output, job.is_gone) == ("cancelled", "Killed by task system\nstarted\n", True)
    assert "shut down" in result.error


def test_one_signal_to_both_of_its_processes_counts_once(server, worker, client, job):
    task = job.launch(client)
    worker.loop.terminate()
    drain(server, worker)
    await_beats(server, worker, 2)
    job.release()
    assert task.wait(timeout=30).ok


def test_a_draining_worker_keeps_its_lease_and_still_obeys_a_kill(server, start_worker, client, job, home):
    start_worker(env=machine("watcher", home))
    worker = start_worker("--lease", 2)
    task = job.launch(client)
    drain(server, worker)
    await_beats(server, worker, 8)
    task.kill()
    assert task.wait(timeout=30).state == "killed"
    assert worker.process.wait(30) == 0


def test_a_draining_worker_waits_for_redis_to_take_its_last_result(server, worker, client, job):
    task = job.launch(client)
    server.kill()
    worker.process.terminate()
    until(lambda: "taking no more" in worker.log)
    job.release(3)
    server.start()
    assert task.wait(timeout=30).exit_code == 3
    assert worker.process.wait(30) == 0


def test_a_draining_worker_runs_the_children_that_its_tasks_wait_for(server, worker, client, job):
    task = client.run(job.followed_by(WAITS_FOR_A_CHILD))
    job.await_start()
    drain(server, worker)
    job.release()
    assert task.wait(timeout=15).output == "started\nended\nchild\n"
    assert worker.process.wait(30) == 0
