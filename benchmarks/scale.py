"""Cost per task as the work grows, through Python and asyncio, and with Redis 20 ms away."""

import asyncio
import contextlib
import queue
import socket
import threading
import time

import pitasks
from benchmarks.harness import median_ms, milliseconds, print_table, scratch_server
from benchmarks.speed import JOB
from pitasks.broker import fleet
from tests.parts import Worker, until

DISTANCE_SECONDS = 0.02


def one_task(session):
    assert session.run(JOB).wait(60).output == "hi\n"


def with_many_running(url, count):
    with Worker(url, "--slots", count + 1), pitasks.Session() as session:
        launched = []

        def start():
            launched.extend(session.run(["sleep", "600"]) for _ in range(count))
            until(lambda: fleet.list_workers(session.broker)[0].running == count)
            one_task(session)

        def kill():
            session.kill_all()
            assert {result.outcome.reason for result in session.wait(launched, 120)} == {"killed"}

        starting = milliseconds(start) / count
        time.sleep(1)
        another, listing = median_ms(lambda: one_task(session), 100), median_ms(session.tasks, 5) / count * 1000
        return [f"{count:,} running", starting, another, listing, milliseconds(kill) / count]


def with_many_queued(url, count):
    with pitasks.Session() as session:
        launched = []
        launching = milliseconds(lambda: launched.extend(session.run(JOB, on="later") for _ in range(count)))
        until(lambda: session.broker.info("persistence")["aof_rewrite_in_progress"] == "0")
        with Worker(url):
            another = median_ms(lambda: one_task(session), 1000)
        listing = median_ms(session.tasks, 3) / count * 1000
        began = time.perf_counter()
        with Worker(url, "later", "--slots", 8):
            assert [result.output for result in session.wait(launched)] == ["hi\n"] * count
            running = (time.perf_counter() - began) * 1000
        return [f"{count:,} queued", launching / count, another, listing, running / count]


def features(url, lines, count):
    """Milliseconds for each call, on a log of `lines` and with `count` tasks."""
    with Worker(url), pitasks.Session() as session:
        logged = session.run(["seq", str(lines)])
        logged.wait()

        def check_log(text):
            assert text.count("\n") == lines

        def kill():
            task = session.run(["sleep", "600"])
            until(lambda: task.result().started_at)
            return milliseconds(lambda: task.kill() and task.wait())

        async def with_asyncio():
            async with pitasks.AsyncSession() as other:

                async def echo():
                    assert (await (await other.run(JOB))).output == "hi\n"

                began = time.perf_counter()
                for _ in range(100):
                    await echo()
                middle = time.perf_counter()
                await asyncio.gather(*(echo() for _ in range(count)))
                return (middle - began) * 10, (time.perf_counter() - middle) * 1000 / count

        def take_messages():
            owed = {session.run(JOB).id for _ in range(count)}
            for message in session.messages(timeout=30):
                message.ack()
                owed.remove(message.task_id)
                if not owed:
                    return
            raise AssertionError("a result never came")

        def each(collect):
            return (
                milliseconds(lambda: all(one.ok for one in collect([session.run(JOB) for _ in range(count)]))) / count
            )

        one_by_one, gathered = asyncio.run(with_asyncio())
        return {
            "show": median_ms(logged.result, 50),
            "logs": median_ms(lambda: check_log(logged.logs()), 5),
            "run and follow": median_ms(lambda: check_log("".join(session.run(["seq", str(lines)]).follow())), 5),
            "kill, to its result": sorted(kill() for _ in range(9))[4],
            "wait on many, per task": session.wait() and each(session.wait),
            "as_completed, per task": each(session.as_completed),
            "messages, per task": milliseconds(take_messages) / count,
            "list": median_ms(session.tasks, 20),
            "launch to result": median_ms(lambda: one_task(session), 100),
            "asyncio: launch to result": one_by_one,
            "asyncio: gather, per task": gathered,
        }


@contextlib.contextmanager
def far_away(port):
    """A relay on loopback that delays each request."""

    def carry(source, sink, delay):
        on_the_way = queue.SimpleQueue()
        threading.Thread(target=deliver, args=(on_the_way, sink), daemon=True).start()
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                on_the_way.put((time.monotonic() + delay, data))
        on_the_way.put(None)

    def deliver(on_the_way, sink):
        with contextlib.suppress(OSError), sink:
            for due, data in iter(on_the_way.get, None):
                time.sleep(max(0, due - time.monotonic()))
                sink.sendall(data)

    def serve():
        with contextlib.suppress(OSError):
            while True:
                near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for ends in ((near, far, DISTANCE_SECONDS), (far, near, 0)):
                    ends[1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=carry, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"redis://127.0.0.1:{listener.getsockname()[1]}"


def at_a_distance(server):
    with far_away(server.port) as url, Worker(url), pitasks.Session(url=url) as session:
        launched = []
        calls = {
            "launch": lambda: launched.append(session.run(JOB)),
            "list": session.tasks,
            "show": lambda: launched[0].result(),
            "wait on 25 that have ended": lambda: session.wait(launched),
            "launch to result": lambda: one_task(session),
        }
        times = {name: median_ms(call, 25) for name, call in calls.items()}
        return [[name, spent, round(spent / 1000 / DISTANCE_SECONDS)] for name, spent in times.items()]


def main():
    with scratch_server() as server:
        small, large = features(server.url, 10_000, 100), features(server.url, 1_000_000, 1000)
        header = ["ms", "10,000 lines, 100 tasks", "1,000,000 lines, 1,000 tasks"]
        print_table(header, [[name, small[name], large[name]] for name in small])
        print_table(["Redis 20 ms away", "ms", "round trips"], at_a_distance(server))
    for measure, sizes, first, last in (
        (with_many_running, (200, 2000), "start", "kill"),
        (with_many_queued, (1000, 10_000, 100_000), "launch", "run and wait"),
    ):
        rows = []
        for size in sizes:
            with scratch_server() as server:
                rows.append(measure(server.url, size))
        print_table(["", f"{first}, ms each", "another task, ms", "list, µs each", f"{last}, ms each"], rows)


if __name__ == "__main__":
    main()
