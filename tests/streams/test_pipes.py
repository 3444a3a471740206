"""`run --wait` passes any amount, both ways, at its reader's pace."""

import hashlib
import os
import random
import subprocess
import sys
import time

import psutil
import pytest

from pitasks.records.limits import MIB
from tests.cli.commands import started
from tests.parts import BIN, pitasks, until

FAR = ("run", "--wait", "--on", "far")
GIBIBYTE = """
import sys
block = sys.stdin.buffer.read()
for number in range(1024):
    sys.stdout.buffer.write(b"%08d" % number + block[8:])
"""


def log_size(task):
    attempt = task.details().state.attempt
    return attempt.out_size if attempt else 0


def the_task(joined):
    return joined.task(until(joined.tasks)[0].id)


def test_input_and_output_are_exact_through_a_cut_and_stay_out_of_rediss_files(far, link, server, tmp_path):
    data = random.Random(1).randbytes(40 * MIB)
    (tmp_path / "in").write_bytes(data)
    command = [BIN / "pitasks", *FAR, "--stdin", "--", "cat"]
    with (
        open(tmp_path / "in", "rb") as given,
        subprocess.Popen(command, stdin=given, stdout=subprocess.PIPE) as process,
    ):
        first = process.stdout.read(10 * MIB)
        link.cut()
        time.sleep(0.3)
        link.heal()
        is_same = first + process.stdout.read() == data
    assert (is_same, process.returncode) == (True, 0)
    assert sum(path.stat().st_size for path in server.folder.rglob("*.aof")) < 20 * MIB


def test_both_channels_are_whole_and_a_task_may_leave_its_input_unread(far):
    script = "import os\nfor n in range(3000): os.write(1 + n % 2, b'%0999d\\n' % n)"
    done = pitasks(*FAR, "--stdin", "--", sys.executable, "-c", script, input="x" * 20 * MIB)
    assert done.returncode == 0
    assert list(map(int, done.stdout.split())) == list(range(0, 3000, 2))
    assert list(map(int, done.stderr.splitlines()[:-1])) == list(range(1, 3000, 2))


def test_each_attempt_is_whole(far):
    done = pitasks(*FAR, "--retries", "1", "--", "head -c 3000000 /dev/zero; test $PITASKS_ATTEMPT = 2")
    assert (done.returncode, len(done.stdout)) == (0, 6_000_000)


def test_a_slow_reader_holds_the_task_and_one_that_is_killed_does_not(far, joined):
    with started(*FAR, "--idle-timeout", "1", "--", "head -c 70000000 /dev/zero") as process:
        task = the_task(joined)
        until(lambda: log_size(task))
        time.sleep(1.5)
        assert not task.done() and log_size(task) < 8 * MIB
        process.kill()
    assert task.wait(30).ok
    raw = pitasks("logs", "--raw", task.id)
    assert raw.returncode == 125 and "bytes of its output were not kept" in raw.stderr


def test_a_reader_that_left_before_the_output_came_holds_nothing_for_long(far, joined, tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    with started(*FAR, "--", f"echo up; read -r < {gate}; head -c 3000000 /dev/zero") as process:
        assert process.stdout.readline() == "up\n"
    gate.write_text("go\n")
    assert the_task(joined).wait(30).ok


def test_a_reader_that_stops_reading_ends_the_task(far, joined):
    done = subprocess.run(
        f"{BIN}/pitasks {' '.join(FAR)} -- yes | head -c 5000000 | wc -c", shell=True, capture_output=True
    )
    assert done.stdout.strip() == b"5000000"
    assert the_task(joined).wait(30).state == "killed"


def test_input_ends_when_its_writer_is_killed_in_the_middle(far, joined):
    with started(*FAR, "--stdin", "--", "head -c 1000000 | wc -c; cat; echo end", stdin=subprocess.PIPE) as process:
        process.stdin.write("x" * 1_000_000)
        process.stdin.flush()
        assert process.stdout.readline().strip() == "1000000"
    assert the_task(joined).wait(30).output.split() == ["1000000", "end"]


def test_a_sandboxed_task_pipes_through_its_door(worker, joined, tmp_path):
    line = f"head -c 70000000 /dev/zero | {BIN}/pitasks run --wait --stdin -- cat | wc -c"
    result = joined.run(line, sandbox="workspace", network=False, cwd=tmp_path).wait(60)
    assert result.output.split()[-1] == "70000000"


@pytest.mark.slow
def test_a_gibibyte_passes_while_no_process_grows(start_worker, server):
    far = start_worker(env={"PITASKS_MACHINE": "far"})
    block, sent, got = os.urandom(MIB), hashlib.sha1(), hashlib.sha1()
    for number in range(1024):
        sent.update(b"%08d" % number + block[8:])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", GIBIBYTE], **pipes) as feeder:
        command = [BIN / "pitasks", *FAR, "--stdin", "--", "echo; cat"]
        with subprocess.Popen(command, stdin=feeder.stdout, stdout=subprocess.PIPE) as client:
            assert client.stdout.read(1) == b"\n"
            watched = [psutil.Process(client.pid), far.loop, psutil.Process(server.process.pid)]
            before, growth = [one.memory_info().rss for one in watched], 0
            feeder.stdin.write(block)
            feeder.stdin.close()
            while data := client.stdout.read(MIB):
                got.update(data)
                growth = max(growth, *(one.memory_info().rss - rss for one, rss in zip(watched, before, strict=True)))
    assert (client.returncode, got.digest()) == (0, sent.digest())
    assert growth < 64 * MIB
