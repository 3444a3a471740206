"""Keeps this machine ready for workspace tasks, and finishes what a dead worker left of them."""

import logging
import os
import threading
import time
from collections.abc import Callable

from pitasks.broker import tasks
from pitasks.broker import workspaces as store
from pitasks.broker.connection import Broker
from pitasks.machine.identity import this_machine
from pitasks.records.errors import BrokerDown, PitasksError
from pitasks.workspaces import guests, patches, places, receiving
from pitasks.workspaces.copies import Copy
from pitasks.workspaces.supplying import Supplier

log = logging.getLogger("pitasks.worker")

_DISK_SECONDS = 3
_TIDY_SECONDS = 120
_RETRY_SECONDS = 10


class Workspaces:
    """Call it about once a second. Moving files can take long, so each such chore runs in a thread of its own."""

    def __init__(self, broker: Broker, worker: str) -> None:
        self._broker = broker
        self._worker = worker
        self._copies = places.copies_folder()
        self._stores = list(receiving.local_stores().values())
        self._supplier = Supplier(broker, self._stores)
        self._offered: list[int] = []
        self._next_look = 0.0
        self._not_before: dict[str, float] = {}

    def __call__(self) -> None:
        packs, wants, is_offering = store.check_in(self._broker, self._worker)
        if packs:
            self._start("fetch a workspace", lambda: receiving.fetch(self._broker, self._worker, packs))
        if wants:
            self._start("supply a workspace", lambda: self._supplier.answer(wants))
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _DISK_SECONDS
            if self._copies.parent.is_dir():
                self._look_at_disk(is_offering)

    def _look_at_disk(self, is_offering: bool) -> None:
        self._start("tidy its workspaces", self._tidy, pause=_TIDY_SECONDS)
        if self._copies.is_dir() and os.listdir(self._copies):
            self._start("store a patch", self._bring_back)
        # Other workers of this machine add to the same stores.
        folders = [*(local.held for local in self._stores), *(place / "pool" for place in places.candidates())]
        changed_at = [folder.stat().st_mtime_ns for folder in folders if folder.is_dir()]
        if changed_at and (changed_at != self._offered or not is_offering):
            receiving.make_offer(self._broker, self._worker)
            self._offered = changed_at

    def _start(self, name: str, chore: Callable[[], None], pause: float = 0) -> None:
        def run() -> None:
            wait = pause
            try:
                chore()
            except BrokerDown:
                pass
            except (PitasksError, OSError) as error:
                log.warning("could not %s: %s", name, error)
                wait = max(pause, _RETRY_SECONDS)
            finally:
                self._not_before[name] = time.monotonic() + wait

        if time.monotonic() >= self._not_before.get(name, 0):
            self._not_before[name] = float("inf")
            try:
                threading.Thread(target=run, name=name, daemon=True).start()
            except RuntimeError:  # At `ulimit -u`. The next call tries again.
                del self._not_before[name]
                raise

    def _bring_back(self) -> None:
        """For copies whose task has ended. One that this broker doesn't know may be another's, so it stays."""
        names = os.listdir(self._copies)
        for task_id, details in zip(names, tasks.look(self._broker, names), strict=True):
            if not (details and details.result.outcome):
                continue
            summary, copy = store.patch_summary(self._broker, task_id), Copy(self._copies / task_id)
            if not (summary and summary.problem) and copy.is_recorded and copy.lock():
                last = details.state.attempt
                try:
                    if details.state.earlier and not (last and last.machine == this_machine().id):
                        copy.remove()  # It is an earlier attempt's.
                    else:
                        patches.bring_back(self._broker, copy)
                finally:
                    copy.unlock()

    def _tidy(self) -> None:
        receiving.tidy()
        self._offered = []  # some of its trees may have grown too old to offer
        guests.forget_ended(self._broker)
