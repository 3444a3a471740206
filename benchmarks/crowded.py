"""What a quiet session pays for its neighbours: 1,000 open sessions, one of them with 10,000 results waiting.

Two servers, one empty and one crowded, each with its own worker, are timed in turns. Peer mail is timed too.
"""

import argparse
import contextlib
import queue
import statistics

import pitasks
from benchmarks.harness import milliseconds, print_table, scratch_server
from tests.parts import Worker, until

TARGET = 1.2


class Agent:
    """A session with a receiver on its own thread, as an idle host has."""

    def __init__(self, stack, url, name):
        self.session = stack.enter_context(pitasks.Session(name, url))
        self.branch, self.placed = set(), queue.SimpleQueue()
        self.delivery = pitasks.Delivery(self.session, branch=self.branch, submit=self._place)
        stack.enter_context(self.delivery.start())

    def _place(self, offer):
        self.branch.update(offer.ids)
        with self.delivery.report() as receiver:
            receiver.shown(self.branch)
        for message in offer.messages:
            self.placed.put(message)
        return True


def crowd(stack, url, sessions, results):
    hoarder, *_ = [stack.enter_context(pitasks.Session(f"crowd-{number}", url)) for number in range(sessions)]
    for _ in range(results):
        last = hoarder.run("echo hi")
    until(lambda: last.result().outcome, timeout=600)
    until(lambda: sum(record.status == "completing" for record in hoarder.tasks()) == results)


def one_round(agent, peer):
    session, tasks = agent.session, []

    def launch():
        tasks.append(session.run("echo hi", tool_call_id="call"))

    def deliver():
        message = agent.placed.get(timeout=30)
        assert (message.task_id, message.result.output) == (tasks[-1].id, "hi\n")

    def send():
        sent = session.send(peer.session.id, "hello")
        assert peer.placed.get(timeout=30).id == sent.id

    times = {"launch": milliseconds(launch)}
    times["launch to acknowledged result"] = times["launch"] + milliseconds(deliver)
    times["list"] = milliseconds(lambda: tasks.append(session.tasks()[-1]))
    assert (tasks[1].id, tasks[1].status) == (tasks[0].id, "terminal")
    times["peer mail, send to acknowledged"] = milliseconds(send)
    return times


def main(sessions=1000, results=10_000, rounds=500):
    with contextlib.ExitStack() as stack:
        sides = []
        for is_crowded in (False, True):
            url = stack.enter_context(scratch_server()).url
            stack.enter_context(Worker(url))
            if is_crowded:
                crowd(stack, url, sessions, results)
            sides.append((Agent(stack, url, "agent"), Agent(stack, url, "peer")))
        # Each goes first in half of the rounds, since the second starts while the first is still tidying up.
        orders = [(0, 1), (1, 0)] * (rounds // 2)
        samples = [{side: one_round(*sides[side]) for side in order} for order in orders]
        assert all(agent.placed.empty() for side in sides for agent in side)
    rows = []
    for measure in samples[0][0]:
        empty, crowded = (statistics.median(sample[side][measure] for sample in samples) for side in (0, 1))
        rows.append((measure, empty, crowded, crowded / empty, f"{TARGET} at most"))
    print(f"With {sessions:,} sessions open and {results:,} results waiting in one; medians of {rounds} rounds.\n")
    print_table(("in another session", "empty, ms", "crowded, ms", "ratio", "target"), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for option in ("--sessions", "--results", "--rounds"):
        parser.add_argument(option, type=int, default=argparse.SUPPRESS)
    main(**vars(parser.parse_args()))
