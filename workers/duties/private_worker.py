"""A private worker's place among the others: it steps aside and leaves when it is one too many."""

import time
from pathlib import Path

from pitasks.broker.private.embedded import Embedded, key_of
from pitasks.machine import daemons
from pitasks.tasks.environment import environment_folder
from pitasks.workers.service import Service

# Long enough to serve a run of commands; each worker that stays costs its memory.
_SPARE_SECONDS = 15.0


class PrivateWorker:
    def __init__(self, service: Service, lock: Path) -> None:
        self._service, self._lock = service, lock
        self._embedded = Embedded(lock.parent.parent)
        self._last_needed = time.monotonic()

    def __call__(self) -> None:
        if self._service.draining or not self._embedded.folder.exists():
            return
        if not daemons.is_ours(self._lock):
            self._service.drain_from_thread("retire")  # No command can find it any more.
        elif self._is_needed():
            self._last_needed = time.monotonic()
        elif time.monotonic() - self._last_needed > _SPARE_SECONDS:
            with self._embedded.stopping(on_purpose=False):
                if not self._is_needed():
                    self._embedded.step_aside(self._lock)
                    self._service.drain_from_thread("retire")

    def _is_needed(self) -> bool:
        """A launch or a schedule that relies on this worker has a hand-over file under its key."""
        handed_over = environment_folder(self._service.options.address).glob(f"{key_of(self._lock)}-*")
        return len(self._embedded.serving()) < 2 or any(handed_over)
