"""Why work is not moving. Each reason is one line: the cause, then the fix."""

import time
from collections.abc import Sequence

from pitasks.broker import fleet, keys, tasks
from pitasks.broker.connection import Broker
from pitasks.broker.fleet import WorkerInfo
from pitasks.broker.requests import command, each, open_to, script
from pitasks.broker.tasks import Details
from pitasks.records.errors import BrokerDown, PitasksError

# A worker renews its lease every second.
SILENT_SECONDS = 5
_MOST_LOOKED_AT = 200
# Fails while Redis takes no writes, as on a full disk.
TRIAL_WRITE = command(object, "DEL", keys.NOTHING)


@open_to("workers", worker="worker")
@script
def report_trouble(*, worker: str, trouble: bytes) -> bool:
    """Stores what is wrong with an enrolled worker's duties. Returns whether that is nothing."""


def troubles(broker: Broker, workers: Sequence[WorkerInfo]) -> dict[str, str]:
    """What each worker has said is wrong with its duties."""
    said = broker.run(each(command(str | None, "HGET", keys.WORKER + worker.name, "trouble") for worker in workers))
    return {worker.name: text for worker, text in zip(workers, said, strict=True) if text}


class StallWatch:
    """Finds what holds some tasks up. Ask every second or two, since a worker's silence shows only over time."""

    def __init__(self, broker: Broker) -> None:
        self._embedded = broker.embedded
        self._broker = Broker(broker.address)  # It starts nothing, so it can't undo `pitasks down`.
        self._first_seen: dict[tuple[str, int], float] = {}

    def look(self, ids: Sequence[str]) -> dict[str, list[str]]:
        """Each reason, with the tasks that it holds up. The broker's own trouble comes with none."""
        try:
            if self._embedded:
                self._embedded.revive()  # If it can't, that is the reason.
            if not self._broker.address.is_limited:  # A door refuses it.
                self._broker.run(TRIAL_WRITE)
            return self._reasons([found for found in tasks.look(self._broker, ids[:_MOST_LOOKED_AT]) if found])
        except PitasksError as error:
            self._first_seen = {}
            if self._embedded and isinstance(error, BrokerDown) and not self._embedded.server.exists():
                return {"the private broker has stopped; any other command, such as `pitasks ps`, starts it again": []}
            return {str(error): []}

    def close(self) -> None:
        self._broker.disconnect()

    def _reasons(self, found: list[Details]) -> dict[str, list[str]]:
        from pitasks.broker import queues  # Most waits are over before they need it.

        silent, reasons = self._silent_workers(), dict[str, list[str]]()
        waiting = queues.standings(self._broker, [one.state.id for one in found], silent)
        for _, state, _ in found:
            why = None
            if state.id in waiting and waiting[state.id].is_held_up:
                why = waiting[state.id].why
            elif state.phase == "started" and state.worker in silent:
                why = queues.no_sign_of(state.worker or "")
            if why:
                reasons.setdefault(why, []).append(state.id)
        return reasons

    def _silent_workers(self) -> set[str]:
        now, beats = time.monotonic(), [(one.name, one.beat) for one in fleet.list_workers(self._broker)]
        self._first_seen = {beat: self._first_seen.get(beat, now) for beat in beats}
        return {name for (name, _), since in self._first_seen.items() if now - since >= SILENT_SECONDS}
