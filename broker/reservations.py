"""A reservation: a token that keeps messages for a process while it lives, and the wake-ups that it blocks on."""

import contextlib
import os
import time
from collections.abc import Sequence
from functools import cache
from typing import Generic, NamedTuple, TypeVar

import msgspec

from pitasks.broker import keys
from pitasks.broker.connection import Broker
from pitasks.broker.heartbeat import heartbeat_of, renewal
from pitasks.broker.requests import Request, command, commands, each, open_to, pair, script
from pitasks.broker.wire import DiskFull
from pitasks.machine.identity import new_token, this_machine
from pitasks.machine.liveness import Process
from pitasks.records import limits
from pitasks.records.errors import BrokerDown, BrokerError, PitasksError

T = TypeVar("T")
_LONGEST_BLOCK_SECONDS = 2.0
WORDS_AT_ONCE = 256
_Popped = tuple[bytes, list[bytes]] | None


class Heard(NamedTuple, Generic[T]):
    replies: list[T]
    words: list[bytes]
    # False after an outage or a long sleep: whatever was registered under the token must be registered again.
    is_intact: bool


@open_to("tasks", session="seen_session", token="token")
@script
def _release(*, session: str, token: str) -> None:
    """Ends a reservation. Whatever it had and did not acknowledge is there for the next reader."""


def signature() -> bytes:
    """This process, as the scripts note it beside its reservations. See lua/lib/signatures.lua."""
    return _signature(this_machine().id, os.getpid())


@cache
def _signature(machine: str, pid: int) -> bytes:
    return f"{machine} ".encode() + msgspec.json.encode(Process.of(pid))


def process_here(signed: bytes) -> Process | None:
    """None for a signature from another machine."""
    machine, _, process = signed.partition(b" ")
    return msgspec.json.decode(process, type=Process) if machine.decode() == this_machine().id else None


def wake_ups(name: str, seconds: float, most: int) -> Request[list[bytes]]:
    """Waits that long for a token's or a worker's next wake-ups."""
    pop = (1, keys.WAKE_UPS + name, "LEFT", "COUNT", most)
    words = ("BLMPOP", f"{seconds:.3f}", *pop) if seconds >= 0.001 else ("LMPOP", *pop)
    return command(_Popped, *words).then(lambda popped: popped[1] if popped else [])


class Reservation:
    def __init__(self, broker: Broker, session: str, prefix: str = "") -> None:
        self.broker = broker
        self.session = session
        self.token = prefix + new_token()
        self._has_made_contact = self._is_out_of_reach = False
        self._heartbeat = heartbeat_of(broker)
        self._heartbeat.add_reservation(self.token)
        self._first_epoch = self._last_epoch = broker.epoch

    @property
    def may_have_lapsed(self) -> bool:
        """True for good, once this process has been stopped, asleep or out of contact for a while."""
        is_overdue = time.time() - self._heartbeat.renewed_at >= limits.RESERVATION_MS / 2000
        return is_overdue or self.broker.epoch != self._first_epoch

    def release_another(self, token: str) -> None:
        """For a reservation in the same session whose process has gone."""
        self.broker.run(_release(session=self.session, token=token))

    def listen(
        self, first: Sequence[Request[T]], seconds: float | None, last: Sequence[Request[object]] = ()
    ) -> Heard[T]:
        """Runs `first`, then waits a little for a wake-up, and then runs `last`, in one round trip.

        A broker that can't be reached at the start is an error. A later outage is sat out.
        """
        seconds = _LONGEST_BLOCK_SECONDS if seconds is None else min(seconds, _LONGEST_BLOCK_SECONDS)
        began, restoration = time.time(), self._heartbeat.restoration()
        asked = pair(each(first), pair(renewal(self.token), wake_ups(self.token, seconds, WORDS_AT_ONCE)))
        asked = pair(asked, each(last)).then(lambda both: both[0]) if last else asked
        request = pair(each(restoration), asked).then(lambda both: both[1]) if restoration else asked
        try:
            send = self.broker.attempt if self._has_made_contact else self.broker.run
            replies, (still_stands, words) = send(request)
        except BrokerError as error:
            if not (isinstance(error, BrokerDown | DiskFull) and (self._has_made_contact or self.broker.has_answered)):
                self._is_out_of_reach = not self._has_made_contact
                raise
            self._has_made_contact = True
            time.sleep(min(seconds, 0.1))
            return Heard([], [], is_intact=False)
        self._has_made_contact, self._is_out_of_reach = True, False
        if restoration:
            self._heartbeat.renewed_at = began
        earlier, self._last_epoch = self._last_epoch, self.broker.epoch
        return Heard(replies, words, still_stands and earlier == self._last_epoch)

    def wake(self) -> None:
        """Ends a `listen` that another thread is in."""
        key = keys.WAKE_UPS + self.token
        with contextlib.suppress(PitasksError):
            self.broker.attempt(commands(object, ("RPUSH", key, ""), ("PEXPIRE", key, limits.RESERVATION_MS)))

    def release(self, first: Sequence[Request[object]] = (), *, post: bool = False) -> None:
        """Runs `first`, then lets go. If the broker is away, that is done once it is back."""
        # Even if no reply was seen: Ctrl-C can come between Redis's work and that.
        stands = self.token in self._heartbeat.reservations and not self._is_out_of_reach
        self._heartbeat.reservations.discard(self.token)
        if not (first or stands):
            return
        request = each([*first, _release(session=self.session, token=self.token)])
        if first and not post:
            self.broker.run(request)
            return
        if not post:
            with contextlib.suppress(BrokerError):  # Readers here would honour it for as long as this process lives.
                self.broker.attempt(request, timeout=1.0)
                return
        self.broker.post(request)
        self._heartbeat.start()


class Deadline:
    """A timeout that is spent over several blocking calls. None never runs out."""

    def __init__(self, seconds: float | None) -> None:
        self._at = None if seconds is None else time.monotonic() + seconds

    def left(self) -> float | None:
        return None if self._at is None else max(0.0, self._at - time.monotonic())
