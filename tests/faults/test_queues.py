"""Which worker takes a task, and how many at once."""

import os

import pytest

from tests.faults.helpers import WAITS_FOR_A_CHILD, await_beats, info_of, machine, needs
from tests.parts import until

ONE_CPU = ["taskset", "-c", str(min(os.sched_getaffinity(0)))] if hasattr(os, "sched_getaffinity") else []


def states(client):
    return sorted(record.state for record in client.tasks())


def test_a_task_stays_on_its_own_machine_by_default(server, start_worker, client, home):
    other = start_worker(env=machine("other", home))
    task = client.run("true")
    assert "no worker serves this queue (here)" in task.notice
    await_beats(server, other, 1)
    assert task.result().state == "queued"
    own = start_worker()
    assert task.wait(timeout=30).host == own.info.host


def test_a_host_or_a_shared_queue_picks_the_worker(start_worker, client, home):
    start_worker("gpu", env=machine("big", home))
    start_worker(env=machine("small", home))
    wanted = {"big": "big", "gpu": "big", "pitasks.gpu": "big", "small": "small", "default": "small"}
    tasks = {on: [client.run("echo $PITASKS_MACHINE", on=on) for _ in range(5)] for on in wanted}
    for on, host in wanted.items():
        assert {(one.host, one.output) for one in client.wait(tasks[on], timeout=30)} == {(host, f"{host}\n")}


def test_a_message_about_a_task_from_elsewhere_names_its_host(start_worker, client, home):
    start_worker(env=machine("big", home))
    client.run("true", on="big")
    assert "on big" in next(client.messages(timeout=30)).text


def test_a_launch_that_nobody_serves_says_so_and_runs_once_somebody_does(start_worker, client, home):
    start_worker("gpu", env=machine("big", home))
    task = client.run("true", on="tpu")
    assert task.notice == (
        "queued, and no worker serves this queue (tpu); served: big, gpu; start one with `pitasks-worker tpu`"
    )
    assert client.run("true", on="gpu").notice is None
    start_worker("tpu")
    assert task.wait(timeout=30).ok


def test_another_machine_shows_a_task_only_the_base_the_passed_names_and_its_own_values(
    start_worker, client, home, monkeypatch
):
    start_worker("--pass-env", "PASSED", env={**machine("big", home), "PASSED": "1", "WORKERS_OWN": "1"})
    monkeypatch.setenv("LAUNCHERS_OWN", "1")
    output = client.run(["env"], on="big", env={"GIVEN": "1"}).wait(timeout=30).output
    names = {line.partition("=")[0] for line in output.splitlines()}
    assert names & {"PATH", "PASSED", "GIVEN", "WORKERS_OWN", "LAUNCHERS_OWN"} == {"PATH", "PASSED", "GIVEN"}


def test_a_directory_that_the_worker_lacks_fails_naming_host_and_path(start_worker, client, home):
    start_worker(env=machine("big", home))
    error = client.run("pwd", on="big", cwd=home / "absent").wait(timeout=30).error
    assert all(word in error for word in ("big", str(home / "absent"), "--cwd", "--workspace"))


@needs("taskset", "--version")
def test_shared_queues_get_a_task_per_cpu_and_the_machines_own_start_at_once(server, start_worker, client):
    worker = start_worker(prefix=ONE_CPU)
    shared = [client.run("sleep 600", on="default") for _ in range(3)]
    for _ in range(20):
        client.run("sleep 600")
    until(lambda: states(client).count("running") >= 21)
    await_beats(server, worker, 1)
    assert info_of(server, worker).used == {"own": 20, "shell": 1, "agent": 0}
    shared[0].kill()
    until(lambda: [task.result().state for task in shared] == ["killed", "running", "queued"])


def test_slots_is_one_cap_that_persistent_jobs_do_not_count_towards(server, start_worker, client):
    worker = start_worker("--slots", 2, "--lease", 4)
    persistent = client.run("sleep 600", persistent=True)
    until(lambda: persistent.result().state == "running")
    for on in ("here", "default") * 2:
        client.run("sleep 600", on=on)
    until(lambda: states(client).count("running") >= 3)
    await_beats(server, worker, 1)
    assert states(client) == ["queued"] * 2 + ["running"] * 3


@needs("taskset", "--version")
def test_subagents_on_a_shared_queue_pass_waiting_shell_tasks_up_to_sixteen(server, start_worker, client, shell_agent):
    worker = start_worker(prefix=ONE_CPU)
    for _ in range(2):
        client.run("sleep 600", on="default")
    for _ in range(17):
        client.agent(shell_agent, "sleep 600", on="default")
    until(lambda: states(client).count("running") >= 17)
    await_beats(server, worker, 1)
    assert info_of(server, worker).used == {"own": 0, "shell": 1, "agent": 16}
    assert [record.kind for record in client.tasks() if record.state == "queued"] == ["shell-task", "subagent"]


def test_a_parent_that_waits_for_its_child_takes_no_slot(server, start_worker, client):
    worker = start_worker("--slots", 1)
    assert client.run(WAITS_FOR_A_CHILD).wait(timeout=30).output == "child\n"
    assert info_of(server, worker).used["own"] == 0


def test_a_busy_queue_does_not_starve_another(start_worker, client):
    for _ in range(60):
        client.run("true", on="busy")
    quiet = client.run("true", on="quiet")
    start_worker("busy", "quiet", "--slots", 1)
    started = [result.id for result in sorted(client.wait(timeout=60), key=lambda result: result.started_at)]
    assert started.index(quiet.id) < 60


@pytest.mark.parametrize("slots", [1, 3])
def test_two_workers_share_a_queue_and_run_each_task_once(start_worker, client, home, tmp_path, slots):
    for name in ("one", "two"):
        start_worker("--slots", slots, env=machine(name, home))
    tasks = [client.run(f"echo {number} >> runs; sleep 0.01", on="default", cwd=tmp_path) for number in range(60)]
    assert {result.host for result in client.wait(tasks, timeout=60)} == {"one", "two"}
    assert sorted(map(int, (tmp_path / "runs").read_text().split())) == list(range(60))
