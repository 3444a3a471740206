"""From a one-line edit to the output of `cat` on another machine, beside rsync and ssh over an open connection.

Each is timed in turn in every round, so that a busy moment costs them alike. The broker is tried on each side of the
delay.
"""

import contextlib
import itertools
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import pitasks
from benchmarks.harness import milliseconds, print_table, scratch_server
from benchmarks.workspace import large_repository
from tests.faults.distance import far_away
from tests.parts import BIN, Worker, until
from tests.ssh import Sshd

ROUNDS = 9
WARM_UP = 2
EDITED = "package0/module0.py"
TARGETS = {(10_000, 0): "at most 1.25", (300, 50): "under 1", (10_000, 50): "under 1"}


def output_of(command, **options):
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True, **options
    ).stdout


@contextlib.contextmanager
def rsync_and_ssh(sshd, repo, round_trip):
    with far_away(int(re.search(r"Port (\d+)", sshd.config.read_text())[1]), round_trip) as port:
        control = sshd.folder / f"control-{port}"
        ssh = [shutil.which("ssh"), "-F", str(sshd.config), "-p", str(port), "-S", str(control)]

        def run():
            output_of(["rsync", "-a", "--delete", "--exclude=/.git", "-e", " ".join(ssh), repo, "big:"])
            return output_of([*ssh, "big", f"cd {repo.name} && cat {EDITED}"])

        with subprocess.Popen([*ssh, "-M", "-N", "big"]) as connection:
            try:
                until(control.exists, "ssh to connect")
                yield run
            finally:
                connection.terminate()


def by_command_line(repo, host, url):
    command = [BIN / "pitasks", "run", "--wait", "--on", host, "--workspace", "--", "cat", EDITED]
    return output_of(command, cwd=repo, env={**os.environ, "PITASKS_URL": url})


def by_python(repo, host, session):
    return session.run(["cat", EDITED], cwd=repo, on=host, workspace=True).wait(60).output


@contextlib.contextmanager
def pitasks_ways(server, repo, round_trip):
    with contextlib.ExitStack() as stack:
        near, far = server.url, f"redis://127.0.0.1:{stack.enter_context(far_away(server.port, round_trip))}"
        ways = {}
        for number, (launchers, workers) in enumerate({(near, far), (far, near)}):
            host = f"big-{repo.name}-{round_trip}-{number}"
            stack.enter_context(Worker(workers, env={"PITASKS_MACHINE": host, "PITASKS_HOME": f"{repo}-{host}"}))
            session = stack.enter_context(pitasks.Session(url=launchers))
            side = "launcher" if launchers == near else "worker"
            ways["command line", side] = partial(by_command_line, repo, host, launchers)
            ways["Python", side] = partial(by_python, repo, host, session)
        yield ways


def after_an_edit(repo, way):
    line = f"edited = {time.time_ns()}\n"
    with (repo / EDITED).open("a") as file:
        file.write(line)
    outputs = []
    took = milliseconds(lambda: outputs.append(way()))
    assert outputs[0].endswith(line), outputs
    return took


def medians(server, sshd, repo, round_trip):
    with rsync_and_ssh(sshd, repo, round_trip) as theirs, pitasks_ways(server, repo, round_trip) as ours:
        ways = {"rsync": theirs, **ours}
        rounds = [{name: after_an_edit(repo, way) for name, way in ways.items()} for _ in range(WARM_UP + ROUNDS)]
    return {name: statistics.median(times[name] for times in rounds[WARM_UP:]) for name in ways}


def main():
    """`python -m benchmarks.edit_loop 300,0` times just that many files at that round trip."""
    cases = [tuple(map(int, case.split(","))) for case in sys.argv[1:]] or itertools.product((300, 10_000), (0, 50))
    rows = []
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    with scratch_server() as server, Sshd("big") as sshd, tempfile.TemporaryDirectory(prefix="pitasks-") as folder:
        for files, round_trip in cases:
            if not (repo := Path(folder, f"files{files}")).exists():
                large_repository(repo, files)
            found = medians(server, sshd, repo, round_trip)
            theirs = found.pop("rsync")
            for (interface, side), ours in sorted(found.items()):
                target = TARGETS.get((files, round_trip))
                rows.append((f"{files:,}", round_trip, interface, side, ours, theirs, ours / theirs, target))
    columns = (
        "files",
        "round trip, ms",
        "from",
        "broker beside",
        "pitasks, ms",
        "rsync and ssh, ms",
        "ratio",
        "target",
    )
    print_table(columns, rows)


if __name__ == "__main__":
    main()
