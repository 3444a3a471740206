"""Redis's memory, Redis's disk or a worker's disk is full."""

import contextlib
import subprocess
import time
from pathlib import Path

import pytest

import pitasks
from pitasks.broker.errors import PitasksError
from tests.faults.helpers import await_beats, machine, needs
from tests.parts import Server, Worker, until

needs_a_small_disk = needs("unshare", "-rm", "mount", "-t", "tmpfs", "small", "/tmp")


class SmallDisk:
    """A real file system of 4 MiB, mounted in a namespace of its own and reached through its holder."""

    def __init__(self, mount_point):
        script = 'mount -t tmpfs -o size=4m small "$0" && echo mounted && exec cat'
        command = ["unshare", "-rm", "sh", "-c", script, mount_point]
        self.holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.holder.stdout.readline() == b"mounted\n"
        self.path = Path(f"/proc/{self.holder.pid}/root{mount_point}")

    def fill(self):
        with contextlib.suppress(OSError):
            (self.path / "filler").write_bytes(bytes(5 << 20))

    def free(self):
        (self.path / "filler").unlink()


@pytest.fixture
def disk(tmp_path_factory):
    made = SmallDisk(tmp_path_factory.mktemp("disk"))
    with made.holder:
        yield made


def test_a_redis_that_is_out_of_memory_refuses_launches_and_keeps_outcomes(server, start_worker, client, new_job):
    worker = start_worker("--slots", 2, "--lease", 2)
    ending, killed = new_job(), new_job()
    tasks = [ending.launch(client), killed.launch(client), client.run("echo queued")]
    server.call("CONFIG", "SET", "maxmemory", 1)
    with pytest.raises(PitasksError, match="out of memory; raise its maxmemory"):
        client.run("true")
    await_beats(server, worker, 5)
    ending.release(3)
    tasks[1].kill()
    assert [(one.state, one.output) for one in client.wait(tasks, timeout=30)] == [
        ("failed", "started\nended\n"),
        ("killed", "Killed by user\nstarted\n"),
        ("completed", "queued\n"),
    ]
    assert [record.status for record in client.tasks()] == ["terminal"] * 3
    server.call("CONFIG", "SET", "maxmemory", 0)
    assert client.run("true").wait(timeout=30).ok


def test_a_worker_can_die_and_another_start_while_redis_is_out_of_memory(server, start_worker, client, job):
    worker = start_worker()
    task = job.launch(client)
    server.call("CONFIG", "SET", "maxmemory", 1)
    worker.loop.kill()
    until(lambda: task.result().state == "lost")
    start_worker()
    assert [message.task_id for message in client.messages(timeout=0)] == [task.id]


@needs_a_small_disk
def test_a_redis_whose_disk_is_full_refuses_launches_and_costs_no_outcome(disk, job, home):
    with (
        Server("--appendonly", "yes", "--dir", disk.path) as server,
        Worker(server.url, env=machine("watcher", home)),
        Worker(server.url, "--lease", 2) as worker,
    ):
        client = pitasks.Session("faults", server.url, join=True)
        task = job.launch(client)
        disk.fill()
        server.call("SET", "more-than-a-page", bytes(8192))
        with pytest.raises(PitasksError, match="can't write to its disk, which may be full"):
            client.run("true")
        job.release(3)
        with pytest.raises(TimeoutError):
            task.wait(timeout=3.5)  # Longer than the lease.
        worker.freeze()  # So that the watcher is sure to be first when there is room again.
        disk.free()
        until(lambda: b"aof_last_write_status:ok" in server.call("INFO", "persistence"))
        time.sleep(1)
        worker.thaw()
        result = task.wait(timeout=30)
        assert (result.state, result.exit_code, result.output) == ("failed", 3, "started\nended\n")
        assert len(client.tasks()) == 1


@needs_a_small_disk
def test_a_full_disk_here_refuses_launches_and_keeps_outcomes(disk, start_worker, client, job, monkeypatch):
    monkeypatch.setenv("PITASKS_HOME", str(disk.path))
    start_worker()
    task = client.run(job.followed_by("seq 300000; exit 3"))
    job.await_start()
    disk.fill()
    with pytest.raises(PitasksError, match="is full; free some space"):
        client.run("true")
    job.release()
    result = task.wait(timeout=30)
    assert (result.state, result.exit_code) == ("failed", 3)
    assert result.output.startswith("started\nended\n1\n") and result.output.endswith("\n300000\n")
    disk.free()
    assert client.run("echo room").wait(timeout=30).output == "room\n"


@needs_a_small_disk
def test_a_worker_whose_disk_is_full_starts_nothing_that_it_could_not_remember(disk, start_worker, client, job):
    start_worker(env=machine("far", disk.path))
    disk.fill()
    result = client.run(job.command, on="far").wait(timeout=30)
    assert (result.state, job.runs) == ("failed", 0)
    assert "can't start on far" in result.error and "No space left" in result.error
    disk.free()
    assert client.run("true", on="far").wait(timeout=30).ok
