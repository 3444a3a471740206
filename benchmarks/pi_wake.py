"""The real pi with a scripted model: how soon a task's exit wakes it, and what each tool call and its start cost.

python -m benchmarks.pi_wake [ROUNDS]
"""

import os
import re
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from benchmarks.harness import milliseconds, print_table, scratch_server
from tests.hosts.install import is_installed
from tests.hosts.model import ScriptedModel
from tests.hosts.pi.driver import Pi
from tests.hosts.programs import Programs
from tests.hosts.script import Call
from tests.parts import Worker

QUIET_SECONDS = 0.2


def wake(pi, model, gate):
    """Milliseconds from a task's last act to the start of pi's run, and to the request at the model."""
    asked = []
    command = f"read -r _ < {gate}; echo exit-at-$EPOCHREALTIME"
    model.say(Call("bg_run", {"command": command}), "launched", lambda _: asked.append(time.time()) or "seen")
    pi.run("go")
    runs = len(pi.of_type("agent_settled"))
    with open(gate, "w") as opened:
        time.sleep(QUIET_SECONDS)
        opened.write("\n")
    pi.settled(runs + 1)
    [exited] = map(float, re.findall(r"exit-at-(\d+\.\d+)", model.requests[-1].latest))
    return (pi.of_type("agent_start")[-1]["readAt"] - exited) * 1000, (asked[0] - exited) * 1000


def use_each_tool(pi, model):
    def on_task(name, **arguments):
        return lambda request: Call(name, {"id": re.findall(r"Launched task (\w+)", request.text)[-1], **arguments})

    model.say(
        Call("bg_run", {"command": "read -r word; echo got-$word", "stdin": True, "notify": False}),
        Call("bg_status"),
        on_task("bg_input", text="kiwi"),
        lambda request: Call("bg_wait", {"ids": [on_task("")(request).arguments["id"]]}),
        on_task("bg_logs"),
        Call("bg_run", {"command": "sleep 60"}),
        on_task("bg_kill"),
        Call("peer_list"),
        "done",
    )
    pi.run("go")
    *_, waited, logs, _, killed, _ = model.requests[-1].tool_results
    assert "got-kiwi" in waited and "got-kiwi" in logs and "Killed by orchestrator" in killed


def start_up(programs, *arguments):
    started = []
    took = milliseconds(lambda: started.append(Pi(programs, *arguments)))
    started[0].close()
    return took


def row(name, samples, target=None):
    return name, statistics.median(samples), sorted(samples)[int(len(samples) * 0.9)], target


def main(rounds=30):
    if not is_installed():
        return print("pi is not installed: run `python -m tests.hosts.install`")
    with (
        scratch_server() as server,
        Worker(server.url),
        ScriptedModel() as model,
        tempfile.TemporaryDirectory(prefix="pitasks-bench-") as root,
    ):
        programs, gate = Programs(Path(root), model.url), Path(root, "gate")
        os.mkfifo(gate)
        pi = Pi(programs)
        try:
            to_run, to_model = zip(*(wake(pi, model, gate) for _ in range(rounds)), strict=True)
            assert len(model.requests) == 3 * rounds, "the model was called while pi should have been idle"
            for _ in range(rounds):
                use_each_tool(pi, model)
        finally:
            pi.close()
        calls = defaultdict(list)
        for end in pi.of_type("tool_execution_end"):
            assert not end["isError"], end
            calls[end["toolName"]].append(float(end["durationMs"]))
        added = [start_up(programs) - start_up(programs, "--no-extensions") for _ in range(max(3, rounds // 5))]
    rows = [row("task's exit to the start of pi's run", to_run, "under 20"), row("to the model's request", to_model)]
    rows += [row(f"{name}, as pi times it", samples) for name, samples in calls.items()]
    print_table(["pi, ms", "median", "p90", "target"], [*rows, row("added to pi's start", added)])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
