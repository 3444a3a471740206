"""Real threads and real lost replies, which the state machine only imitates."""

import contextlib
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

import pitasks
from tests.faults.proxy import Proxy
from tests.parts import until
from tests.relay.looks import mail


@pytest.mark.parametrize("loss", [0, 0.05])
def test_with_waits_racing_a_receiver_each_result_is_one_entry(server, worker, loss):
    entries, branch, dice = [], set(), random.Random(1)

    def append(ids):
        with delivery.report() as receiver:
            entries.extend(ids)
            branch.update(ids)
            receiver.shown(branch)
        return True

    def launch_and_perhaps_wait(number):
        task = session.run("true", tool_call_id="c")
        if number % 3:
            with session.waiting(task) as waiting:
                results = list(waiting.results(60))
                if number % 3 == 1:
                    with delivery.report():  # A host appends a reply before it takes another offer.
                        append(delivery.replied(waiting, results))
        return f"result-{task.id}"

    with contextlib.closing(Proxy(server)) as proxy, pitasks.Session(url=proxy.url) as session:
        proxy.loses_reply = lambda request: dice.random() < loss
        delivery = pitasks.Delivery(session, branch=branch, submit=lambda offer: append(offer.ids))
        with delivery.start(), ThreadPoolExecutor(4) as pool:
            expected = list(pool.map(launch_and_perhaps_wait, range(120)))
            until(lambda: len(branch) == len(expected) and not mail(session), "every result")
        assert sorted(entries) == sorted(expected)
        assert bool(proxy.replies_lost) == bool(loss)
