import contextlib
import subprocess

import psutil
import pytest
import rq
from rq import suspension, worker_registration
from rq.job import Job
from rq.registry import StartedJobRegistry, clean_registries
from rq.serializers import JSONSerializer

import pitasks
from pitasks.broker import keys, strays
from tests.parts import BIN, is_gone, pids_from, until
from tests.parts import pitasks as command


@pytest.fixture
def queue(server):
    with server.broker.address.redis() as connection:
        yield rq.Queue("pitasks.default", connection=connection, serializer=JSONSerializer)


def fetch(queue, task):
    return Job.fetch(task.id, queue.connection, serializer=JSONSerializer)


def rq_command(server, *arguments):
    return subprocess.run(
        [BIN / "rq", *arguments, "--url", server.url], capture_output=True, text=True, check=True
    ).stdout


@contextlib.contextmanager
def stock_worker(server, serializer=("-S", "json")):
    with subprocess.Popen([BIN / "rq", "worker", *serializer, "pitasks.default", "--url", server.url]) as process:
        try:
            yield process
        finally:
            # RQ's own shutdown can take a minute.
            until(lambda: not psutil.Process(process.pid).children(), "its last job")
            process.kill()


def test_the_key_names_are_rqs_own(queue):
    assert [
        Job.redis_job_namespace_prefix,
        queue.key,
        queue.redis_queues_keys,
        worker_registration.WORKERS_BY_QUEUE_KEY % queue.name,
        rq.Worker.redis_worker_namespace_prefix,
        rq.Worker.redis_workers_keys,
        queue.started_job_registry.key,
        suspension.WORKERS_SUSPENDED,
    ] == [
        keys.RQ_JOB,
        keys.RQ_QUEUE + "default",
        keys.RQ_QUEUES,
        keys.RQ_QUEUE_WORKERS + "default",
        keys.RQ_WORKER,
        keys.RQ_WORKERS,
        keys.RQ_STARTED + "default",
        keys.RQ_SUSPENDED,
    ]


def test_a_task_is_the_job_that_rq_would_have_enqueued(queue):
    with pitasks.Session() as session:
        ours = fetch(queue, session.run("true", on="default"))
        limits = {"job_timeout": -1, "result_ttl": ours.result_ttl, "failure_ttl": ours.failure_ttl}
        theirs = queue.enqueue("pitasks.workers.job.run", ours.id, **limits)
        theirs.refresh()
        for name in ("func", "args", "kwargs", "origin", "timeout", "result_ttl", "failure_ttl"):
            assert getattr(ours, name) == getattr(theirs, name)
        assert ours.get_status() == theirs.get_status() == "queued"
        assert abs((ours.enqueued_at - theirs.enqueued_at).total_seconds()) < 30
        assert queue.job_ids == [ours.id, theirs.id]


def test_a_jobs_status_and_registry_follow_its_task(queue, session, worker):
    task = session.run("cat", stdin=True, on="default")
    failing = session.run("exit 1", after=task, on="default")
    until(lambda: fetch(queue, task).get_status() == "started")
    assert queue.started_job_registry.get_job_ids() == [task.id]
    assert (fetch(queue, task).worker_name, fetch(queue, failing).get_status()) == (worker.name, "deferred")
    task.close_input()
    session.wait([task, failing], 30)
    assert [fetch(queue, one).get_status() for one in (task, failing)] == ["finished", "failed"]
    until(lambda: queue.failed_job_registry.get_job_ids() == [failing.id])
    assert (queue.finished_job_registry.get_job_ids(), queue.started_job_registry.get_job_ids()) == ([task.id], [])
    assert fetch(queue, task).ended_at >= fetch(queue, task).started_at


def test_rq_info_shows_the_queues_and_the_worker_and_harms_no_task(server, queue, session, worker):
    running, _ = session.run("sleep 300", on="default"), session.run("true", on="gpu")
    until(lambda: fetch(queue, running).get_status() == "started")
    shown = rq_command(server, "info", "--raw")
    assert "queue pitasks.gpu 1" in shown
    assert f"worker {worker.name}" in shown
    assert fetch(queue, running).get_status() == "started"
    [seen] = rq.Worker.all(queue=queue)
    assert (seen.name, seen.pid, seen.hostname) == (worker.name, worker.info.pid, worker.info.host)


def test_rq_suspend_pauses_and_resume_carries_on(server, session, worker):
    def beat():
        return int(server.call("HGET", keys.WORKER + worker.name, "beat"))

    rq_command(server, "suspend")
    task, before = session.run("true"), beat()
    until(lambda: beat() >= before + 2)
    assert task.result().state == "queued"
    rq_command(server, "resume")
    assert task.wait(30).ok


def test_rqs_clean_up_cannot_call_a_finished_task_abandoned(queue, session):
    task = session.run("echo hi", on="default")
    until(lambda: task.result().outcome)
    queue.connection.zadd(StartedJobRegistry(queue=queue).key, {f"{task.id}:gone": 1})
    clean_registries(queue)
    assert task.result().ok
    assert [message.task_id for message in session.messages(timeout=0)] == [task.id]


def test_a_stock_worker_runs_and_stops_shell_tasks(server, queue):
    with pitasks.Session() as session, stock_worker(server):
        good, bad = (session.run(command, on="default") for command in ("echo hi", "echo no; exit 3"))
        assert [(one.output, one.exit_code) for one in session.wait([good, bad], 60)] == [("hi\n", 0), ("no\n", 3)]
        flaky = session.run("[ $PITASKS_ATTEMPT = 2 ]", on="default", retries=1)
        assert "can't set aside" in session.run("true", on="default", needs="cpu=1").wait(60).error
        assert [one.reason for one in flaky.wait(60).attempts] == ["failed", "completed"]
        doomed = session.run("setsid sleep 300 & echo $!; wait", on="default")
        [pid] = pids_from(doomed, 1)
        doomed.kill()
        assert doomed.wait(30).outcome.reason == "killed"
        assert is_gone(pid)
        assert [fetch(queue, task).get_status() for task in (good, bad)] == ["finished", "failed"]


def test_a_job_that_is_enqueued_again_does_not_run_again(queue, session, tmp_path):
    task = session.run(f"echo x >> {tmp_path}/runs; exit 1", on="default")
    task.wait(30)
    until(queue.failed_job_registry.get_job_ids)
    queue.failed_job_registry.requeue(task.id)
    assert session.run("true", on="default").wait(30).ok
    assert (tmp_path / "runs").read_text() == "x\n"


def test_every_job_is_described_by_its_tasks_name(queue, shell_agent):
    with pitasks.Session() as session:
        tasks = [session.run("make test"), session.run("true", name="build"), session.agent(shell_agent, "true")]
        assert [fetch(queue, task).description for task in tasks] == ["make test", "build", shell_agent]


def test_a_waiting_task_whose_job_is_removed_is_cancelled_saying_why(server, queue, session):
    running = session.run("cat", stdin=True)
    kinds = ({"on": "unserved"}, {"after": running})
    deleted, cancelled = ([session.run("true", **kind) for kind in kinds] for _ in range(2))
    emptied, kept = session.run("true", on="emptied"), session.run("true", on="unserved")
    rq_command(server, "empty", "pitasks.emptied")
    for task in deleted:
        fetch(queue, task).delete()
    for task in cancelled:
        fetch(queue, task).cancel()
    for tasks, why in (([*deleted, emptied], "RQ job was removed"), (cancelled, "RQ job was cancelled")):
        until(lambda: all(task.result().outcome for task in tasks))  # noqa: B023
        assert all(task.result().state == "cancelled" and why in task.result().error for task in tasks)
    assert (kept.result().state, running.result().state) == ("queued", "running")


@pytest.mark.parametrize("removal", ["delete", "cancel"])
def test_a_task_whose_job_is_removed_just_before_its_turn_does_not_run(removal, server, queue, session):
    server.call("SET", keys.SURVEYED, "")  # So that nobody looks in time.
    first = session.run("cat", stdin=True)
    second = session.run("true", after=first)
    getattr(fetch(queue, second), removal)()
    first.close_input()
    assert first.wait(30).ok and session.run("true").wait(30).ok
    assert strays.cancel_strays(server.broker, every_ms=0) == 1
    assert (second.result().state, second.result().started_at) == ("cancelled", None)


def test_a_running_task_keeps_its_true_outcome_whatever_is_done_to_its_job(server, queue, session):
    deleted, cancelled = tasks = [session.run("cat; exit 3", stdin=True, on="default") for _ in range(2)]
    until(lambda: all(fetch(queue, task).get_status() == "started" for task in tasks))
    fetch(queue, deleted).delete()
    fetch(queue, cancelled).cancel()
    rq_command(server, "empty", "pitasks.default")
    assert strays.cancel_strays(server.broker, every_ms=0) == 0
    for task in tasks:
        task.input("hi")
        task.close_input()
    assert [(one.state, one.exit_code, one.output) for one in session.wait(tasks, 30)] == [("failed", 3, "hi")] * 2


def test_a_task_that_a_stock_worker_cannot_read_is_cancelled_with_only_its_waiter_to_see_it(server):
    with pitasks.Session() as session, stock_worker(server, serializer=()):
        result = session.run("true", on="default").wait(30)
    assert result.state == "cancelled" and "-S json" in result.error


def test_a_job_that_was_popped_gets_time_to_start_and_doctor_says_so(server, queue, session, monkeypatch):
    task = session.run("true", on="popped")
    server.call("LPOP", keys.RQ_QUEUE + "popped")
    doctor = command("doctor")
    assert doctor.returncode == 1 and "their RQ jobs have gone: 1" in doctor.stdout
    assert task.result().state == "queued"
    monkeypatch.setattr(strays, "_PATIENCE_MS", 0)
    strays.cancel_strays(server.broker, every_ms=0)
    assert task.result().state == "cancelled"
    assert strays.cancel_strays(server.broker, every_ms=0) == 0
