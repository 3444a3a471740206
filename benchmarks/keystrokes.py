"""From a key pressed in `pitasks attach` to its echo on the screen, on one machine."""

import os
import pty
import select
import statistics
import subprocess
import time

import pitasks
from benchmarks.harness import milliseconds, print_table, scratch_server
from tests.parts import BIN, Worker

KEYS = 300


def read_until(terminal, wanted):
    seen = b""
    while wanted not in seen:
        assert select.select([terminal], [], [], 30)[0], seen
        seen += os.read(terminal, 65536)


def echoes(task):
    ours, theirs = pty.openpty()
    with subprocess.Popen([BIN / "pitasks", "attach", task.id], stdin=theirs, stdout=theirs, stderr=theirs):
        read_until(ours, b"ready>")
        for number in range(KEYS):
            key = b"xz"[number % 2 :][:1]
            yield milliseconds(lambda: (os.write(ours, key), read_until(ours, key)))  # noqa: B023
            time.sleep(0.01)
        os.write(ours, b"\x1d")


def main():
    with scratch_server() as server, Worker(server.url), pitasks.Session() as session:
        times = sorted(echoes(session.run(["env", "PS1=ready>", "bash", "--norc"], tty=True)))
    row = ("bash", statistics.median(times), times[len(times) * 99 // 100], times[-1], "under 20")
    print_table(("a key's echo, ms", "median", "p99", "slowest", "target"), [row])


if __name__ == "__main__":
    main()
