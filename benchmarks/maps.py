"""A map's rate beside xargs and GNU parallel, and what it takes to accept a large one."""

import shutil
import statistics
import subprocess
import sys
from itertools import islice

import pitasks
from benchmarks.harness import milliseconds, print_table, scratch_server
from tests.parts import BIN, Worker

COMMANDS, AT_ONCE = 3000, 8
ROUNDS = int(sys.argv[1]) if sys.argv[1:] else 3
PITASKS = [BIN / "pitasks", "map"]
RUNNERS = {
    f"xargs -P{AT_ONCE}": ["xargs", "-n1", f"-P{AT_ONCE}", "echo"],
    f"parallel -j{AT_ONCE}": ["parallel", f"-j{AT_ONCE}", "echo"],
    f"pitasks map -j{AT_ONCE} --wait": [*PITASKS, f"-j{AT_ONCE}", "--wait", "--", "echo", "{}"],
}


def lines(count):
    return b"".join(b"data/part-%06d.csv\n" % number for number in range(count))


def run_all(argv):
    given = lines(COMMANDS)
    done = subprocess.run(argv, input=given, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=True)
    assert sorted(done.stdout.split()) == given.split()


def rates():
    """From the start of the command to its exit, with every line of output checked. The runners take turns."""
    times = {name: [] for name, argv in RUNNERS.items() if shutil.which(argv[0])}
    with scratch_server() as server, Worker(server.url):
        for _ in range(ROUNDS):
            for name, taken in times.items():
                taken.append(milliseconds(lambda name=name: run_all(RUNNERS[name])))
    rate = {name: COMMANDS * 1000 / statistics.median(taken) for name, taken in times.items()}
    *_, ours = rate.values()
    rows = [(name, COMMANDS / its, its, ours / its) for name, its in rate.items()]
    print_table((f"{COMMANDS:,} × echo", "seconds", "a second", "map's rate over it"), rows)  # noqa: RUF001


def watched(server, work):
    """The milliseconds that it takes, and those of the longest command that Redis runs meanwhile."""
    server.call("CONFIG", "SET", "slowlog-log-slower-than", 200, "slowlog-max-len", 100_000)
    server.call("SLOWLOG", "RESET")
    taken = milliseconds(work)
    return taken, max((entry[2] for entry in server.call("SLOWLOG", "GET", -1)), default=0) / 1000


def under_way(server):
    """A wide map of 100,000, with more items stored than its worker has slots for."""
    with Worker(server.url), pitasks.Session() as session:
        whole = session.map(["true"], range(100_000), jobs=10_000)
        steps = {
            "run the first 3,000": lambda: list(islice(whole.as_completed(), 3000)),
            "kill it": lambda: (whole.kill(), whole.wait()),
            "list every item": whole.results,
            "rerun --failed, and kill that": lambda: whole.rerun(failed=True).kill(),
        }
        return [(name, *watched(server, step)) for name, step in steps.items()]


def accept(server, count):
    """The command's time, its peak memory, and what Redis then holds. Past the limit, it is refused."""
    given, before = lines(count), int(server.broker.info("memory")["used_memory"])
    peaks = []

    def launch():
        measured = ["/usr/bin/time", "-f", "%M", *PITASKS, "--on", "nobody", "--", "echo", "{}"]  # GNU's
        peaks.append(int(subprocess.run(measured, input=given, capture_output=True).stderr.split()[-1]) / 1024)

    taken, longest = watched(server, launch)
    held = (int(server.broker.info("memory")["used_memory"]) - before) / 2**20
    return f"{count:,}", taken, peaks[0], held, longest


def sizes():
    with scratch_server() as server:
        accept(server, 1)
        rows = [accept(server, count) for count in (1, 10_000, 100_000, 250_000, 1_000_000)]
        print_table(("items", "to accept, ms", "its peak, MiB", "in Redis, MiB", "longest command, ms"), rows)
        print_table(("a map of 100,000", "ms", "longest command, ms"), under_way(server))


if __name__ == "__main__":
    rates()
    sizes()
