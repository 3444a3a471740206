"""`python -m tests.chaos --seed 1 --tasks 10000`"""

import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import click

from tests.chaos.run import FAULTS, Run


@click.command()
@click.option("--seed", default=1, show_default=True, help="Fixes the tasks and the order of faults, not the timing.")
@click.option("--tasks", default=10_000, show_default=True, type=click.IntRange(min=100))
def main(seed, tasks):
    """Runs tasks while it kills, freezes and cuts off everything that takes part, then checks every promise."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it clears up.
    folder, began = Path(tempfile.mkdtemp(prefix="pitasks-chaos-")), time.monotonic()
    with Run(folder, seed, tasks) as run:
        evidence = run.play(FAULTS)
    outcomes = Counter(result.state if result else "forgotten" for result in evidence.results.values())
    print(f"seed {seed}: {len(evidence.accepted)} tasks accepted, {len(evidence.runs)} started, ", end="")
    print(f"{len(evidence.placed)} results placed, in {time.monotonic() - began:.0f} s")
    print("outcomes:", ", ".join(f"{count} {state}" for state, count in outcomes.most_common()))
    items = Counter(item.state for its in evidence.items.values() for item in its)
    print(f"{len(evidence.items)} were maps, with items:", ", ".join(f"{n} {it}" for it, n in items.most_common()))
    earlier = Counter(one.reason for id in evidence.retried() for one in (evidence.results[id].attempts or ())[:-1])
    print(
        f"{len(evidence.retried())} had retries, used after:", ", ".join(f"{n} {it}" for it, n in earlier.most_common())
    )
    for fault in FAULTS:
        print(f"{run.dealt[fault.__doc__]:6}  {fault.__doc__}")
    print(f"{run.proxy.replies_lost:6}  replies lost after Redis had run the request")
    findings = {**evidence.findings(), "no wait that stalled": run.stalls}
    for promise, cases in findings.items():
        print(f"FAILED  {promise}: {len(cases)}, such as {cases[:5]}" if cases else f"    ok  {promise}")
    if any(findings.values()):
        sys.exit(f"the evidence and the logs are in {folder}")
    shutil.rmtree(folder)


main()
