"""What becomes of the tasks of a worker that is out of touch: some are lost, and the rest are unreachable."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from pitasks.broker import fleet, tasks
from pitasks.broker.connection import Broker
from pitasks.broker.fleet import Unreached, WorkerInfo
from pitasks.broker.requests import batches
from pitasks.broker.sessions import SERVER_TIME
from pitasks.broker.stored import TaskState
from pitasks.broker.tasks import Details
from pitasks.machine.daemons import is_locked
from pitasks.machine.identity import this_machine
from pitasks.machine.liveness import this_boot
from pitasks.records import limits
from pitasks.records.results import Ending
from pitasks.relay import events
from pitasks.tasks.logs import output_so_far


def judge(broker: Broker, worker: WorkerInfo) -> None:
    """For one whose lease has run out. It may be called again and again."""
    who = f"worker {worker.name} on {worker.host}"
    if worker.loses_all or _is_proven_dead(worker):
        give_up_on(broker, worker, f"{who} stopped answering")
    elif not (worker.unreachable_since and worker.running):
        held = _held(broker, worker)
        waited_for = [one.state for one in held if _is_for_its_machine(one.state.queue, worker)]
        shared = [one for one in held if not _is_for_its_machine(one.state.queue, worker)]
        if not waited_for:
            give_up_on(broker, worker, f"{who} stopped answering")
        elif _lose(broker, worker, shared, f"{who} stopped answering"):
            _mark_unreachable(broker, worker, waited_for)
    elif broker.attempt(SERVER_TIME) - worker.unreachable_since > limits.RETENTION_MS:
        give_up_on(broker, worker, f"{who} has been out of touch for 7 days")


def give_up_on(broker: Broker, worker: WorkerInfo, why: str) -> None:
    """Does nothing more from the moment that the worker renews its lease."""
    ids = fleet.assigned_tasks(broker, worker.name)
    for task_id, details in zip(ids, tasks.look(broker, ids), strict=True):
        if not _lose_one(broker, worker, task_id, details, why):
            return
    broker.run(fleet.dismiss_worker(worker=worker.name, beat=worker.beat))


def give_up(broker: Broker, ids: Collection[str], seen_earlier: Iterable[WorkerInfo] = ()) -> None:
    """`kill --force`, for tasks that have been asked to stop, with their items and children.

    Those whose worker is unreachable, or has given no sign of life since it was seen earlier, are lost.
    """
    if broker.address.is_limited or not ids:
        return
    wanted, beats = set(ids), {(one.name, one.beat) for one in seen_earlier}
    for worker in fleet.list_workers(broker):
        if worker.unreachable_since or (worker.name, worker.beat) in beats:
            held = [one for one in _held(broker, worker) if one.state.stop]
            chosen = [one for one in held if wanted & {one.state.id, one.state.group, one.state.parent}]
            _lose(broker, worker, chosen, f"it was given up by force while {worker.host} was out of touch")


def _is_for_its_machine(queue: str, worker: WorkerInfo) -> bool:
    first_host = worker.queues[0][1:].rpartition(".")[0] if worker.queues else None
    return queue.startswith("@") or queue in (worker.host, first_host)


def _is_proven_dead(worker: WorkerInfo) -> bool:
    """Only its own machine can tell. A worker holds its journal's lock for as long as it lives."""
    lock = Path(worker.log_dir).with_name("journals") / f"{worker.name}.lock"
    if worker.machine != this_machine().id or worker.is_added or is_locked(lock):
        return False
    return lock.exists() or worker.boot != this_boot()


def _held(broker: Broker, worker: WorkerInfo) -> list[Details]:
    return list(filter(None, tasks.look(broker, fleet.assigned_tasks(broker, worker.name))))


def _lose(broker: Broker, worker: WorkerInfo, held: Iterable[Details], why: str) -> bool:
    return all(_lose_one(broker, worker, details.state.id, details, why) for details in held)


def _lose_one(broker: Broker, worker: WorkerInfo, task_id: str, details: Details | None, why: str) -> bool:
    output, dropped = output_so_far(broker, details) if details else ("", 0)
    usage = details.result.usage if details else None
    ending = Ending(output=output, dropped_bytes=dropped, error=f"{why}, so how the task ended is unknown", usage=usage)
    return broker.run(fleet.lose(worker=worker.name, beat=worker.beat, id=task_id, ending=ending))


def _mark_unreachable(broker: Broker, worker: WorkerInfo, held: Sequence[TaskState]) -> None:
    """A session gets one notice for all of its tasks there. A map stands for its items."""
    first_of = {state.group or state.id: state.id for state in reversed(held)}
    by_session: dict[str, list[TaskState]] = {}
    for state in tasks.states(broker, list(first_of)):
        if state and state.delivers and state.envelope and not state.unlisted:
            by_session.setdefault(state.session, []).append(state)
    notices = {}
    for states in by_session.values():
        states.sort(key=lambda state: (not state.triggers_run, int(state.seq)))
        notices[first_of[states[0].id]] = events.unreachable(states, worker.host)
    parts = list(batches([Unreached(state.id, notices.get(state.id)) for state in held], limits.STEP_TASKS))
    for part in parts:
        marking = fleet.mark_unreachable(worker=worker.name, beat=worker.beat, is_last=part is parts[-1], held=part)
        if not broker.run(marking):
            return
