"""Each verb of the command line as a whole process, on little and on much: `python -m benchmarks.commands [ROUNDS]`."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from unittest import mock

import pitasks
from benchmarks.harness import median_ms, milliseconds, print_table, scratch_server
from benchmarks.peers.systems import Pueue
from tests.parts import Worker, until
from tests.parts import pitasks as run_pitasks

MANY = 1000
LOG_BYTES = 50_000_000
FLOOD = f"yes 'a line of a build log, fifty bytes with its end .' | head -c {LOG_BYTES}"


def timed(*arguments, check):
    """Milliseconds for one command, whose stdout must pass `check`."""
    finished = []
    took = milliseconds(lambda: finished.append(run_pitasks(*arguments, text=False)))
    [done] = finished
    assert done.returncode == 0 and check(done.stdout), (arguments[:4], done.stdout[:200], done.stderr)
    return took


def holds(count):
    return lambda printed: len(json.loads(printed)) == count


def start_up(rounds):
    def python(code):
        return median_ms(lambda: subprocess.run([sys.executable, "-c", code], check=True), 1)

    def echo():
        return timed("run", "--wait", "--", "echo hi", check=b"hi\n".__eq__)

    def echo_in_default_folders():
        with mock.patch.dict(os.environ, dict.fromkeys(("HOME", "XDG_STATE_HOME", "XDG_CONFIG_HOME"), home)):
            del os.environ["PITASKS_HOME"]
            return echo()

    home = os.environ["PITASKS_HOME"]
    measures = {
        "python -c pass": lambda: python("pass"),
        "python -c 'import click'": lambda: python("import click"),
        "pitasks --help": lambda: timed("--help", check=lambda printed: b"Example" in printed),
        "pitasks run --wait -- 'echo hi'": echo,
        "the same, with no PITASKS_HOME": echo_in_default_folders,
    }
    # Interleaved, and the first round only fills the bytecode cache.
    samples = [[measure() for measure in measures.values()] for _ in range(3 * rounds + 1)][1:]
    medians = [statistics.median(column) for column in zip(*samples, strict=True)]
    print_table(["start-up", "median ms"], zip(measures, medians, strict=True))


def beside_pueue(url, rounds):
    with Pueue(url, 8) as pueue:
        measures = {
            "pitasks run --wait": lambda: timed("run", "--wait", "--", "echo hi", check=b"hi\n".__eq__),
            "pueue add, wait": lambda: milliseconds(lambda: pueue.call("pueue", "wait", pueue.launch(["echo", "hi"]))),
            "pueue add, polled": lambda: milliseconds(lambda: pueue.wait([pueue.launch(["echo", "hi"])])),
        }
        samples = [[measure() for measure in measures.values()] for _ in range(2 * rounds)]
    medians = [statistics.median(column) for column in zip(*samples, strict=True)]
    rows = [[name, median, medians[0] / median] for name, median in zip(measures, medians, strict=True)]
    print_table(["whole processes", "median ms", "pitasks / this"], rows)


def verbs(session, count, line, size):
    """One round: each verb's time, with `count` tasks in the session and a log of `size` bytes."""

    def verb(name, *arguments, check):
        return timed(name, "--session", session.id, *arguments, check=check)

    def ended():
        tasks = [session.run("echo hi") for _ in range(count)]
        until(lambda: all(record.outcome for record in session.tasks()), timeout=120)
        return [task.id for task in tasks]

    def is_whole(printed):
        return len(printed) == size

    times = {}
    ids = ended()
    times["ps"] = verb("ps", check=lambda printed: printed.count(b"\n") == count + 1)
    times["ps --json"] = verb("ps", "--json", check=holds(count))
    times["ps --all --all-sessions"] = verb("ps", "--all", "--all-sessions", check=lambda out: ids[0].encode() in out)
    times["wait"] = verb("wait", check=lambda printed: printed.count(b"\nhi\n") == count)
    times["wait ID… --json"] = verb("wait", "--json", *ended(), check=holds(count))
    ended()
    times["inbox"] = verb("inbox", check=lambda printed: printed.count(b"\nhi\n") == count)
    times["run"] = verb("run", "--", "true", check=lambda printed: session.task(printed.decode().strip()).wait().ok)
    times["run --wait"] = verb("run", "--wait", "--", line, check=is_whole)
    logged = session.run(line).wait().id
    times["show"] = verb("show", logged[:10], check=lambda printed: b"completed" in printed)
    times["logs"] = verb("logs", logged, check=is_whole)
    times["logs --raw"] = verb("logs", "--raw", logged, check=is_whole)
    times["logs -f, from the launch"] = verb("logs", "-f", session.run(line).id, check=is_whole)
    reader = session.run("cat", stdin=True)
    times["input"] = verb("input", reader.id, "hi", "--close", check=lambda _: reader.wait().output == "hi\n")
    for _ in range(count):
        session.run(["sleep", "600"])
    times["workers"] = verb("workers", "--json", check=holds(1))
    times["kill all"] = verb("kill", "all", check=lambda printed: printed.count(b"Killed by user") == count)
    return times


def private_broker():
    with mock.patch.dict(os.environ):
        del os.environ["PITASKS_URL"]
        try:
            first = timed("run", "--wait", "--", "echo hi", check=b"hi\n".__eq__)
        finally:
            down = timed("down", check=lambda printed: b"Stopped" in printed)
    return first, down


def main(rounds=5):
    # An installed package has its bytecode, which a checkout may lack.
    with (
        tempfile.TemporaryDirectory(prefix="pitasks-bench-") as cache,
        scratch_server() as server,
        mock.patch.dict(os.environ, PYTHONPYCACHEPREFIX=cache, PYTHONDONTWRITEBYTECODE=""),
        Worker(server.url),
    ):
        start_up(rounds)
        if Pueue.is_installed():
            beside_pueue(server.url, rounds)
        small, large = (
            [verbs(pitasks.Session(f"bench-{size[0]}-{number}", join=True), *size) for number in range(rounds)]
            for size in ((1, "echo hi", 3), (MANY, FLOOD, LOG_BYTES))
        )
        rows = [[name, *(statistics.median(one[name] for one in runs) for runs in (small, large))] for name in small[0]]
        print_table(["verb, median ms", "1 task, 3 bytes", f"{MANY:,} tasks, 50 MB log"], rows)
        medians = map(statistics.median, zip(*(private_broker() for _ in range(rounds)), strict=True))
        print_table(["private broker", "median ms"], zip(["first run --wait", "down"], medians, strict=True))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
