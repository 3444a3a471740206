"""On an added machine: the worker leaves when it has been replaced or removed, or has long had no link and no work."""

import os
import time

from pitasks.machine import daemons, settings
from pitasks.workers.service import Service

_UNLINKED_SECONDS = 600.0


class AddedWorker:
    def __init__(self, service: Service) -> None:
        self._service, self._home = service, settings.state_dir()
        self._last_needed = time.monotonic()

    def __call__(self) -> None:
        service, lock = self._service, self._home / daemons.ADDED_WORKER_LOCK
        if not self._home.with_name("builds").exists():
            service.drain_from_thread("cancel")
        elif not daemons.is_ours(lock):
            service.drain_from_thread("retire")
        elif service.draining:
            daemons.move_aside(lock)
        if service.is_running_tasks or (service.contact.is_up and not service.outbox.unconfirmed):
            self._last_needed = time.monotonic()
        elif time.monotonic() - self._last_needed > _UNLINKED_SECONDS:
            os._exit(0)  # Its journal stays, so the next worker reports whatever it could not.
