"""The launcher's side of `--workspace`: record the working tree, and send each possible worker what it lacks."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from pitasks.broker import fleet
from pitasks.broker import workspaces as store
from pitasks.broker.connection import Broker
from pitasks.broker.workspaces import Pack, Want
from pitasks.machine.identity import this_machine
from pitasks.records.errors import PitasksError
from pitasks.workspaces import objects, snapshot
from pitasks.workspaces.git import Git
from pitasks.workspaces.snapshot import Snapshot

# More bases rarely save a byte, and git reads every tree of each.
_MOST_BASES = 4


def prepare(
    broker: Broker, task_id: str, source: Path | Snapshot, queue: str, *, leave_out: Sequence[str] = ()
) -> bytes:
    """Returns what the task's spec carries. If the task is then not created, call `discard`.

    `source` is a folder of the project, or an earlier task's snapshot to send again.
    """
    takers = _takers(broker, queue)
    taken = source if isinstance(source, Snapshot) else snapshot.take(source, travels=takers != [], leave_out=leave_out)
    if queue != this_machine().queue:
        try:
            _send(broker, task_id, taken, takers)
        except BaseException:
            discard(broker, task_id)
            raise
    return msgspec.msgpack.encode(taken)


def discard(broker: Broker, task_id: str) -> None:
    with suppress(PitasksError):  # what is left expires
        broker.run(store.release_packs(id=task_id))


def stand_by(broker: Broker) -> None:
    """For a client that is waiting: it answers the wants of tasks that were launched from this machine."""
    for task_id, want in store.wants(broker).items():
        if want.machine == this_machine().id:
            _standby(broker, os.getpid()).add(task_id)


class Supplier:
    """Sends the rest to a worker that joined after a launch, took the task, and lacks what its packs build on."""

    def __init__(self, broker: Broker, stores: Iterable[objects.ObjectStore] = ()) -> None:
        self._broker = broker
        self._stores = list(stores)
        self._tried: set[str] = set()

    def answer(self, wants: dict[str, Want]) -> None:
        self._tried &= wants.keys()
        for task_id in wants.keys() - self._tried:
            if source := self._source(wants[task_id]):
                with store.volunteering(self._broker, task_id) as is_ours:
                    if is_ours:
                        self._tried.add(task_id)  # once only, or one that always fails would hold the task for ever
                        self._send(task_id, wants[task_id], *source)

    def _source(self, want: Want) -> tuple[Git, tuple[str, ...]] | None:
        for trees in want.choices:
            for local in self._stores:
                if local.holds(trees):
                    return local.git, trees
        origin = Git(Path(os.fsdecode(want.root)))
        if want.machine == this_machine().id and objects.has_all(origin, want.choices[0]):
            return origin, want.choices[0]
        return None

    def _send(self, task_id: str, want: Want, git: Git, trees: tuple[str, ...]) -> None:
        bases = tuple(objects.present(git, want.held)[:_MOST_BASES])
        store.share(self._broker, task_id, Pack(trees, bases), objects.pack(git, trees, bases))


def _takers(broker: Broker, queue: str) -> list[str] | None:
    """The workers on other machines that may take the task. None if nobody serves the queue yet."""
    here = this_machine()
    if queue == here.queue:
        return []
    serving = [worker for worker in fleet.list_workers(broker) if queue in worker.queues and not worker.draining]
    return [worker.name for worker in serving if worker.machine != here.id] if serving else None


def _send(broker: Broker, task_id: str, taken: Snapshot, takers: list[str] | None) -> None:
    store.expect(broker, task_id)
    packs = {Pack(tuple(taken.trees), ()): []} if takers is None else _packs_for(broker, taken, takers)
    for pack, workers in packs.items():
        store.share(broker, task_id, pack, objects.pack(taken.origin, pack.trees, pack.bases), workers)
    if all(pack.bases for pack in packs):
        _standby(broker, os.getpid()).add(task_id)


def _packs_for(broker: Broker, taken: Snapshot, workers: list[str]) -> dict[Pack, list[str]]:
    """Workers that hold the same trees share a pack, and one that holds them all needs none."""
    offers = store.offers(broker, workers)
    known = set(objects.present(taken.origin, list({tree for offer in offers for tree in offer})))
    packs = defaultdict(list)
    for worker, offer in zip(workers, offers, strict=True):
        if lacking := tuple(tree for tree in taken.trees if tree not in offer):
            bases = {*[tree for tree in offer if tree in known][:_MOST_BASES], *set(taken.trees).difference(lacking)}
            packs[Pack(lacking, tuple(sorted(bases)))].append(worker)
    return packs


class _Standby:
    """While this process lives, it is a supplier for the tasks that it launched without all of their files."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._tasks: set[str] = set()
        self._lock = threading.Lock()

    def add(self, task_id: str) -> None:
        with self._lock:
            if not self._tasks:
                threading.Thread(target=self._watch, name="pitasks-workspaces", daemon=True).start()
            self._tasks.add(task_id)

    def _watch(self) -> None:
        supplier = Supplier(self._broker)
        while True:
            time.sleep(0.5)
            with self._lock:
                watched = set(self._tasks)
            done: set[str] = set()
            with suppress(PitasksError, OSError):  # If this thread ended, no later task would be supplied.
                done = watched.difference(store.expected(self._broker, list(watched)))
                supplier.answer({key: want for key, want in store.wants(self._broker).items() if key in watched})
            with self._lock:
                self._tasks -= done
                if not self._tasks:
                    return


@cache
def _standby(broker: Broker, pid: int) -> _Standby:
    return _Standby(broker)
