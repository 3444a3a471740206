"""One background thread per broker, which tells Redis that this process's owners and reservations are alive."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence

from pitasks.broker import keys
from pitasks.broker.connection import Broker
from pitasks.broker.owners import close_dead_sessions
from pitasks.broker.requests import Request, command, each, open_to, script
from pitasks.broker.sessions import Caller, touch
from pitasks.records import limits
from pitasks.records.errors import PitasksError

_BEAT_SECONDS = 0.5
_RESERVATIONS_EVERY = 3
_OWNERS_EVERY = 20


@open_to("tasks", tokens="token")
@script
def restore_reservations(*, tokens: Sequence[str]) -> None:
    """Puts back reservations that may have lapsed while their process was out of contact."""


class Heartbeat:
    def __init__(self, broker: Broker) -> None:
        self.broker = broker
        self.reservations: set[str] = set()
        self.owners: set[Caller] = set()
        # Each is called at every beat while something here waits.
        self.duties: list[Callable[[], None]] = []
        self.renewed_at = 0.0
        self._lock = threading.Lock()
        self._is_running = False

    def add_reservation(self, token: str) -> None:
        if not self.reservations:
            self.renewed_at = time.time()
        self.reservations.add(token)
        self.start()

    def restoration(self) -> list[Request[object]]:
        """After an outage or a sleep they all go back in one step, or a reader could take what a wait had reserved."""
        if time.time() - self.renewed_at < limits.RESERVATION_MS / 2000:
            return []
        self.broker.epoch += 1
        return [restore_reservations(tokens=list(self.reservations))]

    def start(self) -> None:
        """Call after adding an owner. The thread ends when it has nothing left to tell.

        At `ulimit -u` it can't be started. A wait then renews its own reservation, and the next call tries again.
        """
        with self._lock, contextlib.suppress(RuntimeError):
            if not self._is_running:
                threading.Thread(target=self._run, name="pitasks-heartbeat", daemon=True).start()
                self._is_running = True

    def _run(self) -> None:
        beat, last_fault = 0, ""
        while True:
            time.sleep(_BEAT_SECONDS)
            with self._lock:
                if not (self.reservations or self.owners or self.broker.unconfirmed):
                    self._is_running = False
                    return
            beat += 1
            try:
                self._beat(beat)
            except PitasksError:
                pass  # The program's own calls meet the same error.
            except Exception as error:  # Were this thread to end, every reservation and owner here would lapse.
                if repr(error) != last_fault:
                    sys.excepthook(*sys.exc_info())
                last_fault = repr(error)

    def _beat(self, beat: int) -> None:
        if self.broker.embedded and (self.reservations or beat % _OWNERS_EVERY == 0):
            self.broker.embedded.revive()
        began, requests = time.time(), self.restoration() if self.reservations else []
        renews = bool(requests) or beat % _RESERVATIONS_EVERY == 0
        for token in self.reservations.copy() if renews else ():
            requests += [renewal(token), command(object, "PEXPIRE", keys.WAKE_UPS + token, 60_000)]
        if beat % _OWNERS_EVERY == 0 and self.owners:
            requests.append(touch(owners=list(self.owners)))
            if not self.broker.address.is_limited:
                close_dead_sessions(self.broker, only_away=True)
        if requests or self.broker.unconfirmed:
            self.broker.attempt(each(requests))
        if renews:
            self.renewed_at = began
        for duty in self.duties if self.reservations else ():
            duty()


def renewal(token: str) -> Request[bool]:
    """Answers whether the reservation still stood."""
    return command(bool, "PEXPIRE", keys.RESERVATION + token, limits.RESERVATION_MS)


_heartbeats: dict[Broker, Heartbeat] = {}
os.register_at_fork(after_in_child=_heartbeats.clear)


def heartbeat_of(broker: Broker) -> Heartbeat:
    return _heartbeats.get(broker) or _heartbeats.setdefault(broker, Heartbeat(broker))
