"""Sends the rest to a worker that joined after a launch, took the task, and lacks what its packs build on."""

import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache

from pitasks.broker import workspaces as store
from pitasks.broker.connection import Broker
from pitasks.broker.stored import read_spec
from pitasks.broker.workspaces import Pack, Want
from pitasks.machine.identity import this_machine
from pitasks.records.errors import PitasksError
from pitasks.workspaces import objects
from pitasks.workspaces.objects import ObjectStore
from pitasks.workspaces.snapshot import Snapshot


def stand_by_for(broker: Broker, task_id: str) -> None:
    """For a task that is about to be launched without all of its files."""
    broker.post(store.expect(task_id))
    _standby(broker, os.getpid()).add(task_id)


def stand_by(broker: Broker) -> None:
    """For a client that is waiting: it answers the wants of tasks that were launched from this machine."""
    for task_id, want in store.wants(broker).items():
        if want.machine == this_machine().id:
            _standby(broker, os.getpid()).add(task_id)


class Supplier:
    def __init__(self, broker: Broker, stores: Iterable[ObjectStore] = ()) -> None:
        self._broker = broker
        self._stores = list(stores)
        self._tried: set[str] = set()

    def answer(self, wants: dict[str, Want]) -> None:
        self._tried &= wants.keys()
        for task_id in wants.keys() - self._tried:
            for source, trees in self._sources(task_id):
                with store.volunteering(self._broker, task_id) as is_ours:
                    if is_ours:
                        self._tried.add(task_id)  # once only, or one that always fails would hold the task for ever
                        bases = source.bases_among(objects.trees_among(wants[task_id].held))
                        store.share(self._broker, task_id, Pack(trees, bases), objects.pack(source.git, trees, bases))
                break

    def _sources(self, task_id: str) -> Iterator[tuple[ObjectStore, tuple[str, ...]]]:
        """The task's spec says what may be sent, and not the worker that asks."""
        if not (spec := store.spec_of(self._broker, task_id)) or not spec.workspace:
            return
        snapshot = read_spec(spec.workspace, Snapshot)
        own = [snapshot.launchers_store] if snapshot.store and spec.machine == this_machine().id else []
        packs = [*store.packs_of(self._broker, task_id), *([snapshot.parcel.label] if snapshot.parcel else [])]
        for trees in (snapshot.trees, *(_assumed(snapshot, pack) for pack in packs if pack.trees)):
            yield from ((source, trees) for source in (*own, *self._stores) if trees and source.holds(trees))


def _assumed(snapshot: Snapshot, pack: Pack) -> tuple[str, ...]:
    """What the worker that a pack was cut for must hold."""
    return tuple(dict.fromkeys([*pack.bases, *(tree for tree in snapshot.trees if tree not in pack.trees)]))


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
