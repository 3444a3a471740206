"""Launches the schedules that are due.

Any number of workers may try the same occurrence. Its launch is keyed by schedule and tick, so there is one task.
"""

import logging
import threading

import msgspec

from pitasks import launch
from pitasks.broker import schedules as store
from pitasks.broker import tasks
from pitasks.broker.connection import Broker
from pitasks.broker.errors import BrokerDown, PitasksError
from pitasks.broker.schedules import Occurrence
from pitasks.broker.sessions import Caller
from pitasks.schedules import Launch

log = logging.getLogger("pitasks.worker")


class Scheduler:
    """Call it about once a second."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._sending: set[str] = set()

    def __call__(self) -> None:
        while occurrences := store.take_due(self._broker):
            for occurrence in occurrences:
                stored = msgspec.msgpack.decode(occurrence.launch, type=Launch)
                if not stored.draft.workspace:
                    fire(self._broker, occurrence, stored)
                elif occurrence.plan.id not in self._sending:
                    self._sending.add(occurrence.plan.id)
                    threading.Thread(target=self._send, args=(occurrence, stored), daemon=True).start()

    def _send(self, occurrence: Occurrence, stored: Launch) -> None:
        """A workspace can take long to send, and other schedules must not wait for it."""
        try:
            fire(self._broker, occurrence, stored)
        except PitasksError as error:
            log.warning("schedule %s: %s", occurrence.plan.id, error)
        finally:
            self._sending.discard(occurrence.plan.id)


def fire(broker: Broker, occurrence: Occurrence, stored: Launch) -> None:
    plan, task_id, error, fired_at = occurrence.plan, "", "", occurrence.taken_at
    if not occurrence.skip:
        try:
            key = f"schedule {plan.id} {occurrence.due}"
            record, _ = launch.submit(broker, Caller(plan.session), stored.profile, stored.draft, key=key)
            # If a worker launched it and died long ago, the ticks since then are still owed their one run.
            task_id, fired_at = record.id, record.created_at or fired_at
        except BrokerDown:
            raise  # it will be taken again
        except PitasksError as refusal:
            error = str(refusal).encode(errors="replace").decode()
            log.warning("schedule %s could not launch: %s", plan.id, error)
    next_at = stored.timing.next(max(fired_at, occurrence.due), occurrence.due)
    if not store.advance(broker, occurrence, next_at, task_id=task_id, error=error) and task_id:
        why = "its schedule was removed"
        tasks.stop(broker, [task_id], origin="task-system", reason="cancelled", why=why, force=True)
