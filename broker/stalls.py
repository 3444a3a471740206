"""Why work is not moving. Each reason is one line: the cause, then the fix."""

import time
from collections.abc import Collection, Sequence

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


def why_queued(broker: Broker, queue: str, silent: Collection[str] = (), *, subagent: bool = False) -> str | None:
    """None if a worker should take a task from this queue at any moment."""
    if fleet.is_suspended(broker):
        return "RQ is suspended; run `rq resume` on this broker"
    label, serving = fleet.queue_label(queue), [one for one in fleet.list_workers(broker) if queue in one.queues]
    if not serving:
        is_served = fleet.is_served(broker, queue)
        return None if is_served else f"no worker serves its queue ({label}); start one, and see `pitasks workers`"
    taking = [worker for worker in serving if not worker.draining]
    if not taking:
        return f"every worker of its queue ({label}) is draining; start another"
    awake = [worker for worker in taking if worker.name not in silent]
    if not awake:
        return _silence(taking[0].name)
    if not any(_has_room(worker, queue, subagent) for worker in awake):
        return f"every slot of its queue ({label}) is taken; wait, stop a task, or start another worker"
    return None


def _has_room(worker: WorkerInfo, queue: str, subagent: bool) -> bool:
    if worker.one_cap or queue in (worker.queues[0], worker.host):
        return worker.used["own"] < worker.own
    return worker.used["agent"] < worker.agent if subagent else worker.used["shell"] < worker.shell


def _silence(worker: str) -> str:
    return f"worker {worker} gives no sign of life; check its machine, and see `pitasks doctor`"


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
        silent, reasons = self._silent_workers(), dict[str, list[str]]()
        queues = {(one.state.queue, one.state.subagent) for one in found if one.state.phase == "queued"}
        queued = {(name, kind): why_queued(self._broker, name, silent, subagent=kind) for name, kind in queues}
        for _, state, _ in found:
            why = None
            if state.phase == "queued":
                why = queued[state.queue, state.subagent]
            elif state.phase == "blocked":
                why = "a task that --after names has not finished; see `pitasks ps`"
            elif state.phase == "started" and state.worker in silent:
                why = _silence(state.worker or "")
            if why:
                reasons.setdefault(why, []).append(state.id)
        return reasons

    def _silent_workers(self) -> set[str]:
        now, beats = time.monotonic(), [(one.name, one.beat) for one in fleet.list_workers(self._broker)]
        self._first_seen = {beat: self._first_seen.get(beat, now) for beat in beats}
        return {name for (name, _), since in self._first_seen.items() if now - since >= SILENT_SECONDS}
