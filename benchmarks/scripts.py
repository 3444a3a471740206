"""What a plain task costs Redis, by its own count: commands and microseconds, for launch, claim and finish."""

import os

import msgspec

import pitasks
from benchmarks.harness import print_table, scratch_server
from pitasks.broker import working
from pitasks.broker.reservations import wake_ups
from pitasks.workers.options import Options

TASKS = 2000
ROUNDS = 5


def spent(server, work):
    """The commands that scripts made, and the time that the scripts took."""
    server.call("CONFIG", "RESETSTAT")
    work()
    stats = server.broker.address.redis().info("commandstats")
    scripts = [stats.pop(name) for name in list(stats) if name.startswith("cmdstat_eval")]
    inside = [row for name, row in stats.items() if not any(word in name for word in ("config", "client", "hello"))]
    return sum(row["calls"] for row in inside) / TASKS, sum(row["usec"] for row in scripts) / TASKS


def measure(server, queue, sessions, at_once):
    """This process plays the worker, which has 8 slots."""
    broker, plan = server.broker, Options(server.broker.address, slots=8).new_plan()
    broker.run(working.enrol(link="link", plan=plan))

    def claim():
        broker.run(wake_ups(plan.name, 0, 1000))
        return broker.run(working.claim(worker=plan.name, link="link"))[1]

    def work():
        for _ in range(TASKS // at_once):
            for number in range(at_once):
                sessions[number % len(sessions)].run("true", on=queue)
            running = claim()
            while running:
                done = working.Finished(running.pop(0).state.id, "completed", msgspec.Raw(b"{}"))
                running += broker.run(working.finish(worker=plan.name, link="link", outcomes=[done]))

    claim()
    commands, microseconds = zip(*(spent(server, work) for _ in range(ROUNDS)), strict=True)
    return min(commands), min(microseconds)


def main():
    rows = []
    for name, queue, count, at_once in (
        ("one at a time", "here", 1, 1),
        ("200 queued", "here", 1, 200),
        ("200 queued by 4 sessions, on a shared queue", "default", 4, 200),
    ):
        with scratch_server() as server:
            sessions = [pitasks.Session(f"bench-{os.getpid()}-{number}") for number in range(count)]
            rows.append((name, *measure(server, queue, sessions, at_once)))
            for session in sessions:
                session.close()
    print_table(("tasks", "Redis commands a task", "µs in scripts a task"), rows)


if __name__ == "__main__":
    main()
