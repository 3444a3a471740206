"""What a workspace launch sends, and how soon it starts, in a repository of 10,000 files."""

import random
import statistics
import tempfile
import time
from pathlib import Path

import pitasks
from benchmarks.harness import print_table, scratch_server
from tests.parts import Worker
from tests.workspaces.repos import make_repository, sh

FILES = 10_000
REPEATS = 5


def large_repository(folder, files=FILES):
    make_repository(folder, script="")
    words = random.Random(1)
    for number in range(files):
        path = folder / f"package{number % int(files**0.5)}" / f"module{number}.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text("".join(f"value_{line} = {words.getrandbits(64)}\n" for line in range(60)))
    sh(folder, "git add -A; git -c gc.auto=0 -c maintenance.auto=false commit -qm first")
    return folder


def received(server):
    return int(server.broker.info("stats")["total_net_input_bytes"])


def edit_and_launch(session, server, repo, place):
    """KiB that reached Redis during the launch, and milliseconds until the command ran and until its result came."""
    line = f"edited = {time.time_ns()}"
    with (repo / "package0/module0.py").open("a") as file:
        print(line, file=file)
    before, began = received(server), time.time()
    task = session.run("date +%s.%N; tail -1 package0/module0.py", cwd=repo, on=place, workspace=True)
    sent = received(server) - before
    result = task.wait(300)
    ended = time.time()
    started, seen = result.output.splitlines()
    assert (result.ok, seen, task.patch()) == (True, line, b""), result
    return sent / 1024, (float(started) - began) * 1000, (ended - began) * 1000


def main():
    rows = []
    with scratch_server() as server, tempfile.TemporaryDirectory(prefix="pitasks-bench-") as folder:
        repo = large_repository(Path(folder, "repo"))
        elsewhere = {"PITASKS_MACHINE": "big", "PITASKS_HOME": f"{folder}/big"}
        with Worker(server.url), Worker(server.url, env=elsewhere), pitasks.Session() as session:
            for place, label in (("big", "another machine"), ("here", "this machine")):
                first, second, *later = (edit_and_launch(session, server, repo, place) for _ in range(2 + REPEATS))
                rows += [
                    (f"{label}, first launch", *first, None),
                    (f"{label}, second launch", *second, "under 100 KiB, starts within 1,000 ms"),
                    (f"{label}, median of {REPEATS} more", *map(statistics.median, zip(*later, strict=True)), None),
                ]
    print_table((f"{FILES:,} files, a one-line edit", "sent, KiB", "started, ms", "result, ms", "target"), rows)


if __name__ == "__main__":
    main()
