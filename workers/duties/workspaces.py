"""Keeps this machine ready for workspace tasks, and finishes what a dead worker left of them."""

import logging
import threading
import time
from collections.abc import Callable

from pitasks import patches
from pitasks.broker import tasks
from pitasks.broker import workspaces as store
from pitasks.broker.connection import Broker
from pitasks.broker.errors import BrokerDown, PitasksError
from pitasks.machine.workspace import spares
from pitasks.machine.workspace.copies import Copy, spares_beside
from pitasks.workers import workspace
from pitasks.workspaces import Supplier

log = logging.getLogger(__name__)

_TIDY_SECONDS = 120
_RETRY_SECONDS = 10


class Workspaces:
    """Call it about once a second. Moving files can take long, so each such chore runs in a thread of its own."""

    def __init__(self, broker: Broker, worker: str) -> None:
        self._broker = broker
        self._worker = worker
        self._supplier = Supplier(broker, workspace.local_stores().values())
        self._not_before: dict[str, float] = {}

    def __call__(self) -> None:
        self._start("tidy its workspaces", _tidy, pause=_TIDY_SECONDS)
        if self._orphans():
            self._start("store a patch", self._bring_back)
        if packs := store.packs_for(self._broker, self._worker):
            self._start("fetch a workspace", lambda: workspace.fetch(self._broker, self._worker, packs))
        if wants := store.wants(self._broker):
            self._start("supply a workspace", lambda: self._supplier.answer(wants))
        if held := workspace.held_trees():
            store.offer(self._broker, self._worker, held)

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
            threading.Thread(target=run, name=name, daemon=True).start()

    def _orphans(self) -> list[Copy]:
        """Copies whose task has ended. One that this broker doesn't know may be another's, so it stays."""
        copies = list(Copy.all_in(patches.copies_folder()))
        found = zip(copies, tasks.look(self._broker, [copy.task_id for copy in copies]), strict=True)
        ended = [copy for copy, details in found if details and details.result.outcome]
        summaries = [store.patch_summary(self._broker, copy.task_id) for copy in ended]
        return [copy for copy, summary in zip(ended, summaries, strict=True) if not (summary and summary.problem)]

    def _bring_back(self) -> None:
        for copy in self._orphans():
            if copy.lock():
                try:
                    patches.bring_back(self._broker, copy)
                finally:
                    copy.unlock()


def _tidy() -> None:
    spares.expire(spares_beside(patches.copies_folder()))
    for local in workspace.local_stores().values():
        if local.path.exists():
            with local.locked():
                local.tidy(borrowed=any(Copy.all_in(patches.copies_folder())))
