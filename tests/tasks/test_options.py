import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

import pitasks
from tests.parts import pids_from, until


def test_a_task_runs_in_the_launchs_directory(session, tmp_path, monkeypatch):
    (tmp_path / "a b").mkdir()
    monkeypatch.chdir(tmp_path / "a b")
    assert session.run("pwd").wait(30).output == f"{tmp_path}/a b\n"
    assert session.run("pwd", cwd="..").wait(30).output == f"{tmp_path}\n"


def test_a_missing_directory_names_the_host_the_path_and_the_fix(session, worker, tmp_path):
    result = session.run("pwd", cwd=tmp_path / "gone").wait(30)
    assert (result.outcome.reason, result.exit_status) == ("failed", 125)
    for part in (worker.info.host, f"{tmp_path}/gone", "--cwd", "--workspace"):
        assert part in result.error


def test_a_task_sees_the_environment_as_it_was_at_launch_and_redis_never_does(server, start_worker, monkeypatch):
    with pitasks.Session() as session:
        for value in ("first-secret", "second-secret"):
            monkeypatch.setenv("FRUIT", value)
            session.run("echo $FRUIT >/dev/null; printf %s ${FRUIT%-*}")
        monkeypatch.delenv("FRUIT")
        start_worker()
        assert [result.output for result in session.wait(timeout=30)] == ["first", "second"]
    assert not any(b"-secret" in path.read_bytes() for path in server.folder.rglob("*.aof"))


def test_elsewhere_a_task_sees_a_base_the_passed_names_and_its_own_values(start_worker, monkeypatch):
    start_worker("--pass-env", "PASSED", env={"PITASKS_MACHINE": "big", "PASSED": "p", "WORKERS": "w"})
    monkeypatch.setenv("LAUNCHERS", "l")
    with pitasks.Session() as session:
        task = session.run("echo $PASSED-$WORKERS-$LAUNCHERS-$OWN-$HOME", on="big", env={"OWN": "o"})
        assert task.wait(30).output == f"p---o-{os.environ['HOME']}\n"


def test_env_values_leave_redis_when_the_task_starts(session, server):
    def is_stored():
        return server.call("HEXISTS", f"pitasks:task:{task.id}", "env")

    first = session.run("read -r a", stdin=True)
    task = session.run("sleep 300", env={"TOKEN": "hunter2"}, after=first)
    assert is_stored()
    assert "hunter2" not in repr([task.details(), server.call("HVALS", f"pitasks:task:{task.id}")])
    first.input("go\n")
    until(lambda: not is_stored())
    assert task.result().state == "running"


def test_the_same_key_returns_the_first_task(session, tmp_path):
    with ThreadPoolExecutor(8) as pool:
        launched = list(pool.map(lambda _: session.run(f"echo x >> {tmp_path}/runs", key="k"), range(16)))
    assert len({task.id for task in launched}) == 1
    launched[0].wait(30)
    assert session.run(f"echo x >> {tmp_path}/runs", key="k").wait(30).id == launched[0].id
    assert (tmp_path / "runs").read_text() == "x\n"


def test_a_key_refuses_another_command_and_belongs_to_its_session(session):
    first = session.run("echo a", key="k")
    with pytest.raises(pitasks.Refused, match=first.id):
        session.run("echo b", key="k")
    with pitasks.Session() as other:
        assert other.run("echo b", key="k").wait(30).output == "b\n"


def test_after_waits_for_every_prerequisite(session, tmp_path):
    firsts = [session.run(f"sleep 0.{n}; echo {n} >> order", cwd=tmp_path) for n in (1, 3)]
    assert sorted(session.run("cat order", cwd=tmp_path, after=firsts).wait(30).output.split()) == ["1", "3"]


def test_a_failed_prerequisite_cancels_the_whole_chain(session):
    first = session.run("read -r a; exit 1", stdin=True)
    second = session.run("echo never", after=first)
    third = session.run("echo never", after=second)
    first.close_input()
    results = session.wait([second, third], 30)
    late = session.run("echo never", after=first).wait(30)
    assert {(result.outcome.reason, result.started_at) for result in (*results, late)} == {("cancelled", None)}
    assert first.id in late.error


def test_ready_sends_one_event_and_releases_what_comes_after(session):
    server = session.run("echo boot; echo on port 1; echo on port 2; sleep 300", persistent=True, ready=r"port \d")
    client = session.run("echo client", after=server, notify=False)
    assert client.wait(30).ok
    [event] = session.messages(timeout=0.5)
    assert (event.type, event.task_id) == ("task_event", server.id)
    assert event.text.endswith("\non port 1\n</task-output>")


def test_a_wait_can_return_at_the_ready_line(session):
    result = session.run("printf listening; sleep 300", persistent=True, ready="listening").wait_ready(30)
    assert (result.outcome, result.output) == (None, "listening")
    assert list(session.messages(timeout=0)) == []


def test_watched_lines_are_gathered_and_none_follows_the_result(session):
    task = session.run("i=0; while :; do echo tick $((i++)); echo tock; sleep 0.05; done", watch="tick")
    received = []
    for message in session.messages(timeout=30):
        received.append(message)
        message.ack()
        if len(received) == 3:
            task.kill()
        if message.type != "task_event":
            break
    assert list(session.messages(timeout=1.2)) == []
    events = "".join(message.text.partition("\n")[2] for message in received[:-1])
    ticks = [int(number) for number in re.findall(r"tick (\d+)", events)]
    assert ticks == list(range(len(ticks))) and len(ticks) > 3
    assert "tock" not in events


def test_at_most_one_watch_message_waits(session):
    task = session.run("for i in $(seq 50); do echo tick; sleep 0.05; done; echo 1; sleep 300", watch="tick")
    until(lambda: task.logs().endswith("1\n"))
    assert len(list(session.messages(timeout=0))) == 1


def test_no_pattern_stalls_the_worker(session):
    task = session.run("head -c 50000 /dev/zero | tr '\\0' a; echo '!'; sleep 0.3", watch="(a+)+$", ready="(a|aa)+b")
    assert task.wait(30).ok


def test_a_persistent_job_frees_its_slot(start_worker):
    start_worker("--slots", 1)
    with pitasks.Session() as session:
        pids_from(session.run("echo 1; sleep 300", persistent=True), 1)
        assert session.run("true").wait(30).ok


def test_input_arrives_whole_and_in_order_even_before_the_start(server, start_worker):
    with pitasks.Session() as session:
        task = session.run("read -r first; echo $first; wc -c", stdin=True)
        task.input("early\n")
        start_worker()
        for _ in range(3):
            task.input(bytes(1_000_000))
        task.close_input()
        assert task.wait(30).output.split() == ["early", "3000000"]


def test_input_needs_a_task_that_takes_it(session):
    with pytest.raises(pitasks.Refused, match="--stdin"):
        session.run("sleep 300").input("hi")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ("command", True, False, False)),
        ({"wake": True}, ("command", True, True, True)),
        ({"notify": False}, ("command", False, False, False)),
        ({"tool_call_id": "c"}, ("tool-call", True, True, True)),
        ({"tool_call_id": "c", "notify": False}, ("tool-call", False, False, False)),
        ({"tool_call_id": "c", "persistent": True}, ("tool-call", True, True, False)),
        ({"tool_call_id": "", "parent_tool_call_id": "p"}, ("nested-call", True, True, True)),
    ],
)
def test_who_launches_decides_the_flags(server, options, expected):
    with pitasks.Session() as session:
        record = session.run("true", **options).record
        assert (record.launched_by, record.delivers, record.triggers_run, record.wake_capable) == expected


@pytest.mark.parametrize(
    ("command", "options", "cause"),
    [
        ("  ", {}, "empty"),
        ([], {}, "empty"),
        ("a\0b", {}, "NUL"),
        ("x" * 102_401, {}, "100 KiB"),
        ("true", {"timeout": "soon"}, "soon"),
        ("true", {"timeout": -1}, "timeout"),
        ("true", {"ready": "("}, "--ready"),
        ("true", {"env": {"A=B": "c"}}, "A=B"),
        ("true", {"on": "a b"}, "queue"),
        ("true", {"after": "b123"}, "b123"),
        ("true", {"wake": True, "notify": False}, "--wake"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_names_its_cause_and_creates_nothing(server, command, options, cause):
    with pytest.raises(pitasks.PitasksError, match=cause):
        pitasks.Session(join=True).run(command, **options)
    assert server.call("DBSIZE") == 0


def test_a_command_at_the_limit_runs(session):
    assert session.run("echo ok #".ljust(102_400, "x")).wait(30).output == "ok\n"


def test_a_queued_task_is_told_from_an_unknown_one(server):
    with pitasks.Session() as session:
        task = session.run("true")
        assert task.result().state == "queued"
        assert "no worker serves this queue" in task.notice
        with pytest.raises(pitasks.UnknownTask):
            session.task("b00000000000000")


def test_an_id_may_be_any_unambiguous_prefix(server):
    with pitasks.Session() as session:
        first, _ = session.run("true"), session.run("true")
        assert session.task(first.id[:10]).id == first.id
        with pytest.raises(pitasks.UnknownTask, match="ambiguous"):
            session.task("b")
        assert pitasks.Session("other", join=True).task(first.id).id == first.id


def test_input_that_a_task_does_not_read_stays_out_of_the_workers_memory(session, worker, tmp_path):
    task = session.run(f"echo 1; until [ -e {tmp_path}/go ]; do sleep 0.02; done; wc -c", stdin=True)
    pids_from(task, 1)
    before = worker.loop.memory_info().rss
    for _ in range(60):
        task.input(bytes(1_000_000))
    task.close_input()
    assert session.run("true").wait(30).ok
    assert worker.loop.memory_info().rss - before < 30_000_000
    (tmp_path / "go").touch()
    assert task.wait(60).output.split() == ["1", "60000000"]
