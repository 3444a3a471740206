"""1 GiB through `cat` on another machine, in by stdin and out by stdout, beside plain ssh."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

from benchmarks.harness import print_table, scratch_server
from tests.parts import BIN, Worker
from tests.ssh import Sshd

MIB = 1 << 20


def through(command, source, watched=()):
    """MiB per second, and the most that any watched process, or the client, grew by."""
    with open(source, "rb") as given:
        began, size, growth = time.perf_counter(), 0, [0]
        with subprocess.Popen(command, stdin=given, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as client:
            is_over = threading.Event()
            size += len(os.read(client.stdout.fileno(), MIB))
            arguments = ([psutil.Process(client.pid), *watched], growth, is_over)
            (watcher := threading.Thread(target=watch_memory, args=arguments)).start()
            while data := os.read(client.stdout.fileno(), MIB):
                size += len(data)
            is_over.set()
            watcher.join()
    assert (client.returncode, size) == (0, source.stat().st_size)
    return size / MIB / (time.perf_counter() - began), growth[0] / MIB


def watch_memory(processes, growth, is_over):
    before = [one.memory_info().rss for one in processes]
    while not is_over.wait(0.1):
        growth[0] = max(growth[0], *(one.memory_info().rss - rss for one, rss in zip(processes, before, strict=True)))


def main(mebibytes=1024):
    with scratch_server() as server, Sshd("big") as sshd, tempfile.TemporaryDirectory(prefix="pitasks-") as folder:
        source, block = Path(folder, "data"), os.urandom(MIB)
        with open(source, "wb") as file:
            file.writelines([block] * mebibytes)
        theirs, _ = through([sshd.ssh, "big", "cat"], source)
        with Worker(server.url, env={"PITASKS_MACHINE": "far", "PITASKS_HOME": folder}) as worker:
            command = [BIN / "pitasks", "run", "--wait", "--stdin", "--on", "far", "--", "cat"]
            ours, growth = through(command, source, [worker.loop, psutil.Process(server.process.pid)])
        logged = sum(path.stat().st_size for path in server.folder.rglob("*.aof")) / MIB
    print_table(
        ("through `cat`", "MiB/s", "of ssh's rate", "target", "most growth of a process, MiB", "Redis's file, MiB"),
        [("ssh", theirs, None, None, None, None), ("pitasks", ours, ours / theirs, "at least 0.5", growth, logged)],
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
