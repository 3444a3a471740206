"""Finds workers that are out of touch. silence.py decides what becomes of their tasks.

No clocks are compared. A watcher must itself see a lease go unrenewed for its whole length, without once losing
Redis or being asleep, so an outage or a closed laptop costs no one a lease.
"""

import time
from collections.abc import Sequence
from functools import partial

from pitasks.broker import fleet, tasks
from pitasks.broker.backlog import catch_up, is_behind
from pitasks.broker.connection import Broker
from pitasks.broker.heartbeat import heartbeat_of
from pitasks.broker.stalls import TRIAL_WRITE
from pitasks.broker.strays import cancel_strays
from pitasks.broker.workspaces import wants

_LONGEST_BLINK_SECONDS = 2.5


class LeaseWatch:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._first_seen: dict[tuple[str, int], float] = {}
        self._last_look = 0.0
        self._epoch = -1

    def look(self) -> None:
        """Call about once a second."""
        seen, self._first_seen = self._first_seen, {}  # A look that fails leaves nothing seen.
        # While Redis takes no writes (a full disk, a pause), nobody can renew a lease.
        self._broker.attempt(TRIAL_WRITE)
        workers = fleet.list_workers(self._broker, starts_nothing=True)
        now = time.time()  # Unlike the monotonic clock, this one shows a sleep.
        blink = now - self._last_look if self._epoch == self._broker.epoch else -1
        self._epoch, self._last_look = self._broker.epoch, now
        for worker in workers:
            is_unbroken = 0 <= blink < min(_LONGEST_BLINK_SECONDS, 1 + worker.lease / 4)
            key = worker.name, worker.beat
            self._first_seen[key] = seen.get(key, now) if is_unbroken else now
        for worker in workers:
            if now - self._first_seen[worker.name, worker.beat] >= worker.lease:
                from pitasks.tasks import silence  # At the top, it would slow every command.

                silence.judge(self._broker, worker)


def kill(broker: Broker, ids: Sequence[str], origin: str, *, force: bool) -> list[str]:
    """Returns the ids that had not yet ended. With `force`, it does not wait for a worker whose lease has run out."""
    asked = tasks.stop(broker, ids, origin=origin, force=force)
    if force:
        from pitasks.tasks import silence

        silence.give_up(broker, asked)
    return asked


def watch_while_waiting(broker: Broker) -> None:
    """A client that waits does the duties that no worker may be left to do."""
    heartbeat = heartbeat_of(broker)
    if not (heartbeat.duties or broker.address.is_limited):
        heartbeat.duties = [LeaseWatch(broker).look, partial(_tend_queues, broker), partial(_supply_workspaces, broker)]


def _tend_queues(broker: Broker) -> None:
    if is_behind(broker):
        catch_up(broker)
    tasks.release_retries(broker)
    cancel_strays(broker)


def _supply_workspaces(broker: Broker) -> None:
    if wants(broker):
        from pitasks.workspaces.supplying import stand_by  # At the top, it would slow every command.

        stand_by(broker)
