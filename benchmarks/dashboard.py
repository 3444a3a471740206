"""The dashboard over 10,000 tasks in 100 sessions: a first load in Chromium, and what each refresh then costs.

Every task has run, and its result is still waiting, which is the most that the page has to read.
Needs the `dash` and `browser` extras.
"""

import argparse
import contextlib
import statistics
import time

import psutil

import pitasks
from benchmarks.harness import cpu_seconds, median_ms, milliseconds, print_table, scratch_server
from pitasks.dashboard.watch import FRESH_SECONDS
from tests.dashboard.parts import Dash, chromium, commands_run_by
from tests.parts import Worker, until

LOAD_TARGET_MS = 1000
_PAINTED = """async () => {
  while (!document.querySelector(".tasks li")) await new Promise(requestAnimationFrame);
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  return performance.now();
}"""


def fill(stack, sessions, tasks):
    opened = [stack.enter_context(pitasks.Session(f"agent-{number}")) for number in range(sessions)]
    for number in range(tasks):
        opened[number % sessions].run("echo hi", name=f"task {number}", tool_call_id="call")
    for session in opened:
        until(lambda session=session: all(record.ended_at for record in session.tasks()), timeout=600)
    return opened


def load_ms(browser, dash):
    """From navigation to the first painted task, with nothing in the browser's cache."""
    with browser.new_page() as page:
        page.goto(dash.url, wait_until="commit")
        return page.evaluate(_PAINTED)


def check(dash, sessions, tasks):
    seen = dash.request("/api/overview", limit=sessions).json
    assert seen["sessionCount"] == sessions
    assert sum(session["pending"] for session in seen["sessions"]) == tasks


def refresh_cost(server, worker, dash, change, rounds=20):
    """Median milliseconds, the dashboard's mean CPU milliseconds, and how many commands Redis ran."""
    process, times, counts = psutil.Process(dash.process.pid), [], []
    began = cpu_seconds(process)
    for _ in range(rounds):
        change()
        time.sleep(FRESH_SECONDS)
        worker.freeze()  # so that its own commands are not counted
        commands = commands_run_by(server, lambda: times.append(milliseconds(lambda: dash.request("/api/overview"))))
        worker.thaw()
        assert not any(name == "keys" or name.endswith("scan") for name in commands), commands
        counts.append(sum(commands.values()))
    return statistics.median(times), (cpu_seconds(process) - began) * 1000 / rounds, statistics.median_low(counts)


def main(sessions=100, tasks=10_000, rounds=5):
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(scratch_server())
        worker = stack.enter_context(Worker(server.url, "--slots", 8))
        first, *_ = fill(stack, sessions, tasks)
        cold, warm = [], []
        with chromium() as browser:
            for _ in range(rounds):
                with Dash() as dash:
                    cold.append(load_ms(browser, dash))
                    warm.append(load_ms(browser, dash))
                    check(dash, sessions, tasks)
        dash = stack.enter_context(Dash())
        check(dash, sessions, tasks)
        task_id = first.tasks()[0].id
        assert dash.request("/api/task", id=task_id).json["log"] == "hi\n"
        timings = [
            ("page load, from a server just started", statistics.median(cold), f"{LOAD_TARGET_MS:,} at most"),
            ("page load, again", statistics.median(warm), f"{LOAD_TARGET_MS:,} at most"),
            ("a task's data and log", median_ms(lambda: dash.request("/api/task", id=task_id), 50), None),
            ("/metrics", median_ms(lambda: dash.request("/metrics"), 50), None),
        ]
        refreshes = [
            ("nothing has changed", *refresh_cost(server, worker, dash, lambda: None)),
            ("one session has changed", *refresh_cost(server, worker, dash, lambda: first.run("echo hi").wait())),
        ]
    print(f"With {tasks:,} tasks in {sessions:,} sessions; medians.\n")
    print_table(("measure", "ms", "target"), timings)
    print_table(("a refresh when", "ms", "server CPU, ms", "Redis commands"), refreshes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for option in ("--sessions", "--tasks", "--rounds"):
        parser.add_argument(option, type=int, default=argparse.SUPPRESS)
    main(**vars(parser.parse_args()))
