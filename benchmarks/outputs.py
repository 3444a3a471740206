"""A 1 GiB output made on another machine and fetched with `pitasks get`: its time, and what it costs in memory."""

import contextlib
import hashlib
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

import pitasks
from benchmarks.harness import print_table, scratch_server
from tests.parts import BIN, Worker
from tests.workspaces.repos import make_repository

MIB = 1 << 20


def peak_while(work, processes):
    """The most memory that each process had, in MiB. `work` may add to them."""
    peaks, thread = {}, threading.Thread(target=work)
    thread.start()
    while thread.is_alive():
        for name, process in list(processes.items()):
            with contextlib.suppress(psutil.NoSuchProcess):
                peaks[name] = max(peaks.get(name, 0), process.memory_info().rss / MIB)
        thread.join(0.005)
    return peaks


def make_and_fetch(session, project, mebibytes, watched):
    seconds, same = [], []

    def work():
        line = f"head -c {mebibytes * MIB} /dev/urandom > big; sha256sum big; date +%s.%N"
        task = session.run(line, cwd=project, on="far", workspace=True, output="big")
        summed, _, made_at = task.wait().output.split()
        seconds.append((began := time.time()) - float(made_at))
        with subprocess.Popen([BIN / "pitasks", "get", task.id], cwd=project, stdout=subprocess.DEVNULL) as client:
            watched["client"] = psutil.Process(client.pid)
        seconds.append(time.time() - began)
        with open(project / "big", "rb") as file:
            same.append(hashlib.file_digest(file, "sha256").hexdigest() == summed)
        (project / "big").unlink()

    peaks = peak_while(work, watched)
    assert same == [True]
    return seconds, peaks


def main(mebibytes=1024):
    with scratch_server() as server, tempfile.TemporaryDirectory(prefix="pitasks-") as folder:
        project = make_repository(Path(folder, "project"))
        far = {"PITASKS_MACHINE": "far", "PITASKS_HOME": f"{folder}/far"}
        with Worker(server.url, env=far) as worker, pitasks.Session() as session:
            watched = {"Redis": psutil.Process(server.process.pid), "worker": worker.loop}
            _, small = make_and_fetch(session, project, 1, watched)
            (keeping, fetching), large = make_and_fetch(session, project, mebibytes, watched)
    print_table(("MiB", "seconds to keep it", "seconds to fetch it"), [(mebibytes, keeping, fetching)])
    rows = [(name, small[name], large[name] - small[name], "under 64") for name in large]
    print_table(("process", "most MiB, for 1 MiB", "growth, MiB", "target"), rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
