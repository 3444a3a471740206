"""Throughput and latency beside the peers: one server, interleaved rounds, 8 slots, every result checked."""

import contextlib
import signal
import statistics
import sys
import time
from collections import defaultdict

import psutil

from benchmarks.harness import milliseconds, print_table, scratch_server
from benchmarks.peers import job
from benchmarks.peers.systems import Pueue, installed

JOB = ["/bin/sh", "-c", "echo hi"]
SLOTS = 8
ROUNDS = 7
# Singles come in short turns that each end with one after quiet, so that a stall falls on all systems alike.
TURNS, SINGLES = 8, 100
WARM_UP = 20


class Floor:
    """The job with no queue at all."""

    name = "subprocess.run"
    launch = staticmethod(job.run)
    outputs = list


def run_jobs(system, count=1):
    assert system.outputs([system.launch(JOB) for _ in range(count)]) == ["hi\n"] * count


@contextlib.contextmanager
def alone(system, systems):
    """The others are frozen meanwhile, since some poll while idle."""
    others = [process for other in systems if other is not system for process in other.processes()]
    with contextlib.ExitStack() as thaw:
        for process in others:
            send(process, signal.SIGSTOP)
            thaw.callback(send, process, signal.SIGCONT)
        yield


def send(process, number):
    with contextlib.suppress(psutil.NoSuchProcess):  # The last job's own process may just have ended.
        process.send_signal(number)


def measure_burst(system, samples):
    if system is not Floor:
        samples["rate"].append(system.burst * 1000 / milliseconds(lambda: run_jobs(system, system.burst)))
        time.sleep(0.2)


def measure_singles(system, samples):
    count = 1 if isinstance(system, Pueue) else SINGLES
    samples["single"] += [milliseconds(lambda: run_jobs(system)) for _ in range(count)]
    time.sleep(1)
    samples["quiet"].append(milliseconds(lambda: run_jobs(system)))


def summarise(samples):
    """The median, the p99, and the median after a second of quiet."""
    single = samples["single"]
    return statistics.median(single), statistics.quantiles(single, n=100)[-1], statistics.median(samples["quiet"])


def main(names=()):
    chosen = installed(names)
    samples = defaultdict(lambda: defaultdict(list))
    with scratch_server() as server, contextlib.ExitStack() as stack:
        systems = [stack.enter_context(kind(server.url, SLOTS)) for kind in chosen]
        for turn in range(ROUNDS):
            first = turn % len(systems)
            for measure in (measure_burst, *[measure_singles] * TURNS):
                for system in [Floor, *systems[first:], *systems[:first]]:
                    with alone(system, systems):
                        run_jobs(system, 1 if isinstance(system, Pueue) else WARM_UP)
                        measure(system, samples[system.name])
    report(samples, [kind.name for kind in chosen])


def report(samples, names):
    floor, _, quiet_floor = summarise(samples[Floor.name])
    rows = []
    for name in names:
        median, p99, quiet = summarise(samples[name])
        rows.append([name, statistics.median(samples[name]["rate"]), median - floor, p99 - floor, quiet - quiet_floor])
    ours, *peers = rows
    best = [pick(row[column] for row in peers) for column, pick in enumerate((max, min, min, min), 1)]
    rows.append(["pitasks / best peer", *(mine / theirs for mine, theirs in zip(ours[1:], best, strict=True))])
    print(f"Latency is in ms, less `subprocess.run` alone: {floor:.2f} ms, or {quiet_floor:.2f} ms after quiet.\n")
    print_table(["", "tasks/s", "median", "p99", "after 1 s of quiet"], rows)


if __name__ == "__main__":
    main(sys.argv[1:])
