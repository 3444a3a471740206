"""From the SIGKILL of a worker's process until its tasks' processes are gone and each is reported lost."""

import pitasks
from benchmarks.harness import milliseconds, print_table, scratch_server
from tests.parts import Worker, is_gone, pids_from


def kill_to_lost(url, victim, count):
    with Worker(url) as worker, pitasks.Session() as session:
        tasks = [session.run("setsid sleep 600 & echo $!; wait") for _ in range(count)]
        pids = [pid for task in tasks for pid in pids_from(task, 1)]

        def kill_and_wait():
            getattr(worker, victim).kill()
            assert {result.state for result in session.wait(tasks, timeout=60)} == {"lost"}
            assert all(map(is_gone, pids))

        return milliseconds(kill_and_wait)


def main():
    with scratch_server() as server:
        rows = [
            (name, count, kill_to_lost(server.url, victim, count), 2000)
            for name, victim in (("the loop", "loop"), ("the guardian", "process"))
            for count in (8, 200)
        ]
    print_table(("killed", "running tasks", "until all are gone and lost, ms", "target, ms"), rows)


if __name__ == "__main__":
    main()
