"""The private worker's care for its server: it restarts one that died, and stops both when nothing needs them."""

import contextlib
import fcntl
import os
import sys
import time
from pathlib import Path

from pitasks.broker import fleet, schedules
from pitasks.broker.connection import Broker
from pitasks.broker.owners import any_owners
from pitasks.broker.private import server
from pitasks.broker.private.added import AddedMachines
from pitasks.broker.private.embedded import Embedded
from pitasks.broker.requests import PING
from pitasks.records.errors import BrokerError
from pitasks.workers.service import Service

IDLE_SECONDS = 1800.0


class PrivateBroker:
    def __init__(self, broker: Broker, service: Service) -> None:
        self._broker, self._service = broker, service
        self._embedded = Embedded(Path(os.environ["PITASKS_DAEMON"]))
        self._machines = AddedMachines(self._embedded.home)
        self._idle_seconds = float(os.environ.get("PITASKS_IDLE_SECONDS") or IDLE_SECONDS)
        self._last_needed = self._last_look = time.monotonic()
        self._launches: int | None = None
        # Its connection still leads to the server once the socket's file has gone.
        self._line = Broker(broker.address)
        with contextlib.suppress(BrokerError):
            self._line.attempt(PING)

    def tend(self) -> None:
        if not self._embedded.folder.exists():  # Someone deleted it, so no command can reach or stop these two.
            self._service.drain_from_thread("cancel")
            self._line.attempt(server.QUIT_UNSAVED)
            return
        self._embedded.revive(worker=False)
        self._embedded.server.keep_reserve()
        self._line.run(PING)
        if not (self._service.draining or self._embedded.is_stopped_on_purpose()):
            self._machines.start_links()
        now = time.monotonic()
        if self._service.draining or now - self._last_look < self._idle_seconds / 60:
            return
        self._last_look = now
        if self._is_needed():
            self._last_needed = now
        elif now - self._last_needed >= self._idle_seconds:
            self._stop_if_still_idle()

    def _is_needed(self) -> bool:
        launches, self._launches = self._launches, fleet.launch_count(self._broker)
        return bool(
            launches != self._launches
            or any_owners(self._broker)
            or schedules.any_active(self._broker)
            or fleet.unfinished_count(self._broker)
            or any(not (worker.embedded or worker.is_added) for worker in fleet.list_workers(self._broker))
        )

    def _stop_if_still_idle(self) -> None:
        with self._embedded.stopping(on_purpose=False):
            # With writes paused no launch can slip in after the last look. Its client starts a new server instead.
            self._broker.run(server.PAUSE_WRITES)
            if self._is_needed():
                self._broker.run(server.RESUME_WRITES)
                return
            self._embedded.server.stop()
            fcntl.flock(sys.stdin, fcntl.LOCK_UN)
            os._exit(0)
