import sys
from pathlib import Path

import pytest

import pitasks
from pitasks.broker import keys
from pitasks.records.limits import KIB, MIB
from pitasks.workers.duties.disk import trim_logs
from tests.parts import until


def raw(task):
    return b"".join(chunk.data for chunk in task.chunks())


def test_stdout_and_stderr_are_merged_in_order(session):
    assert session.run("echo 1; echo 2 >&2; echo 3; echo 4 >&2").wait(30).output == "1\n2\n3\n4\n"


def test_bad_bytes_become_valid_text_and_the_raw_log_keeps_them(session):
    task = session.run(r"printf 'a\000b\377c'")
    assert task.wait(30).output == "ab\ufffdc"
    assert raw(task) == b"a\0b\xffc"


def test_a_progress_bar_is_left_in_its_last_state(session):
    task = session.run(r"for i in $(seq 5000); do printf '\r\033[32m%d%%\033[0m' $i; done; printf '\nok\n'")
    assert task.wait(30).output == task.logs() == "5000%\nok\n"


def test_a_long_result_keeps_both_ends_and_counts_the_gap(session):
    task = session.run("seq 100000")
    result, whole = task.wait(30), "".join(f"{number}\n" for number in range(1, 100_001))
    head, _, tail = result.output.partition(f"\n[… {result.dropped_bytes:,} bytes dropped …]\n")
    assert len(result.output.encode()) <= 8 * KIB
    assert whole.startswith(head) and whole.endswith(tail)
    assert len(head) + result.dropped_bytes + len(tail) == len(whole)
    assert task.logs() == whole


def test_a_flood_is_bounded_on_disk_in_redis_and_in_memory(session, worker, server):
    before = worker.loop.memory_info().rss
    task = session.run("echo first; yes | head -c 300M; echo last")
    assert session.run("echo neighbour").wait(30).ok
    result = task.wait(100)
    assert result.ok
    assert result.output.startswith("first\n") and result.output.endswith("last\n")
    assert result.dropped_bytes > 300 * MIB - 8 * KIB
    assert sum(len(chunk.data) + chunk.dropped for chunk in task.chunks()) == 300 * MIB + 11
    assert sum(path.stat().st_size for path in Path(worker.info.log_dir).iterdir()) <= 64 * MIB
    stored = [server.call("XRANGE", key, "-", "+") for key in server.call("KEYS", f"{keys.LOG}{task.id}*")]
    assert MIB // 2 < sum(len(fields[1]) for stream in stored for _, fields in stream) <= MIB + 32 * KIB
    assert worker.loop.memory_info().rss - before < 20 * MIB


def test_another_machine_reads_all_of_a_log_from_its_worker_and_without_that_both_ends(start_worker):
    worker = start_worker(env={"PITASKS_MACHINE": "big"})
    with pitasks.Session() as session:
        task = session.run("echo first; yes | head -c 5M; echo last", on="big")
        assert task.wait(60).host == "big"
        assert task.logs() == "first\n" + "y\n" * (5 * MIB // 2) + "last\n"
        worker.process.terminate()
        worker.process.wait(30)
        chunks = list(task.chunks())
        assert chunks[0].data.startswith(b"first\n") and chunks[-1].data.endswith(b"last\n")
        assert sum(len(chunk.data) + chunk.dropped for chunk in chunks) == 5 * MIB + 11
        assert "bytes dropped" in task.logs()


def test_pythons_output_is_readable_while_it_runs(session):
    task = session.run([sys.executable, "-c", "import time; print('hi'); time.sleep(300)"])
    until(lambda: task.logs() == "hi\n")
    assert (task.result().output, task.result().outcome) == ("hi\n", None)


@pytest.mark.parametrize("machine", [{}, {"PITASKS_MACHINE": "big"}])
def test_following_gives_each_line_as_it_comes(start_worker, machine):
    start_worker(env=machine)
    with pitasks.Session() as session:
        task = session.run("cat", stdin=True, on="default")
        following = task.follow()
        for line in ("one\n", "two\n"):
            task.input(line)
            assert next(following) == line
        task.close_input()
        assert list(following) == []


def test_looking_is_not_delivery(session):
    task = session.run("echo hi")
    assert "".join(task.follow()) == task.logs() == task.result().output == "hi\n"
    assert [message.task_id for message in session.messages(timeout=0)] == [task.id]


def test_ended_logs_leave_the_disk_oldest_first_and_a_running_one_stays(session, worker):
    running = session.run("seq 100000; sleep 300")
    until(lambda: running.logs().endswith("100000\n"))
    old, new = (session.run("head -c 1M /dev/zero").wait(30).id for _ in range(2))
    trim_logs(session.broker, Path(worker.info.log_dir), budget=MIB + MIB // 2)
    assert {path.name.partition(".")[0] for path in Path(worker.info.log_dir).iterdir()} == {running.id, new}
    assert raw(session.task(old)) == bytes(MIB)  # Redis has its copy still.
