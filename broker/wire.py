"""One blocking connection to Redis, on hiredis, and the meaning of Redis's errors.

redis-py would add 100 ms to every command's start-up, and more per call than Redis itself takes.
"""

import contextlib
import time
from collections.abc import Callable, Sequence
from typing import TypeVar, cast

import hiredis

from pitasks.broker import keys
from pitasks.broker.address import CONNECT_SECONDS, REPLY_SECONDS, Address
from pitasks.broker.requests import Request
from pitasks.broker.scripts import Command, Script, for_the_wire
from pitasks.machine import named_pipes
from pitasks.records.errors import BrokerDown, BrokerError, PitasksError, Refused, SessionEnded, UnknownTask
from pitasks.records.version import FORMAT

_REFUSALS = {"REFUSED": Refused, "ENDED": SessionEnded, "UNKNOWN": UnknownTask}
_PASSING = ("LOADING", "BUSY", "NOSCRIPT", "MASTERDOWN", "READONLY", "UNBLOCKED")
_pack_one = cast(Callable[[Command], bytes], hiredis.pack_command)  # Its stub allows only one argument.
# A silence this long makes a kept connection suspect. Any shorter, and a slow network would cause needless resends.
_DOUBT_SECONDS = 1.0
_LAST_LOOK_SECONDS = 0.1
T = TypeVar("T")
_Given = TypeVar("_Given")
_Got = TypeVar("_Got")


class Dropped(ConnectionResetError):
    """Redis answers new connections but not this one, as when a router has forgotten it."""


class DiskFull(BrokerError):
    """Redis can't write for now, though it still answers reads."""


class OldFormat(BrokerError):
    """The store needs migrating."""


class Wire:
    def __init__(self, address: Address, timeout: float = REPLY_SECONDS) -> None:
        self._address = address
        self._reader = hiredis.Reader()
        self._loaded: set[Script] = set()
        self.posted: list[Command] = []
        # Set once it has lain idle, since then it may have been dropped with no word to either end.
        self.was_kept = False
        tls = address.tls()
        seconds = min(timeout, CONNECT_SECONDS)
        self._socket = named_pipes.connect(address.path or "", seconds) if address.is_door else address.connect(seconds)
        try:
            if tls and not isinstance(self._socket, named_pipes.Pipes):
                self._socket = tls.wrap_socket(self._socket, server_hostname=address.host)
            self._timeout = 0.0
            check_replies(self.exchange(address.greeting(), timeout), address)
        except BaseException:
            self.close()
            raise

    def post(self, commands: Sequence[Command]) -> None:
        """Sends the commands, and leaves their replies for the next `exchange`."""
        self.posted += commands
        self._send(commands)

    def exchange(self, commands: Sequence[Command], timeout: float = REPLY_SECONDS) -> list[object]:
        """Sends the commands in one write. Returns the replies to those posted and to these, errors among them."""
        if timeout != self._timeout:
            self._timeout = timeout
            self._socket.settimeout(self._first_wait)
        self._send(commands)
        replies: list[object] = []
        owed, self.posted = len(self.posted) + len(commands), []
        while len(replies) < owed:
            data = self._patiently(self._socket.recv, 65536, commands)
            if not data:
                raise ConnectionResetError("it closed the connection")
            self._reader.feed(data)
            while (reply := self._reader.gets()) is not False:
                replies.append(reply)
        return replies

    def run(self, request: Request[T], timeout: float = REPLY_SECONDS) -> T:
        return request.read(check_replies(self.exchange(request.commands, timeout), self._address))

    def close(self) -> None:
        self._socket.close()

    def _send(self, commands: Sequence[Command]) -> None:
        unsent = memoryview(pack(commands, self._loaded))
        while unsent:
            unsent = unsent[self._patiently(self._socket.send, unsent, ()) :]

    @property
    def _first_wait(self) -> float:
        return min(_DOUBT_SECONDS, self._timeout / 2)

    def _patiently(self, step: Callable[[_Given], _Got], given: _Given, awaited: Sequence[Command]) -> _Got:
        """One send or receive. A kept connection is checked within the timeout, so a dead broker costs no more."""
        try:
            return step(given)
        except TimeoutError:
            deadline = time.monotonic() + self._timeout - self._first_wait

        def within(seconds: float) -> _Got:
            self._socket.settimeout(max(seconds, 0.001))
            return step(given)

        try:
            if self.was_kept:
                blocking = sum(float(str(command[1])) for command in awaited if command[0] == "BLMPOP")
                with contextlib.suppress(TimeoutError):
                    return within(min(blocking, deadline - time.monotonic()))
                if _answers(self._address, deadline):
                    with contextlib.suppress(TimeoutError):  # A Redis that was only busy has now answered both.
                        return within(_LAST_LOOK_SECONDS)
                    raise Dropped("the connection went silent")
            return within(deadline - time.monotonic())
        finally:
            self._socket.settimeout(self._first_wait)


def _answers(address: Address, deadline: float) -> bool:
    def left() -> float:
        return max(deadline - time.monotonic(), 0.001)

    with contextlib.suppress(OSError, BrokerError), contextlib.closing(Wire(address, left())) as wire:
        return wire.exchange([("PING",)], left()) == [b"PONG"]
    return False


def ask(address: Address, *words: str, seconds: float = REPLY_SECONDS) -> object:
    """One command on a connection of its own. Returns the reply, even if that is an error."""
    with contextlib.closing(Wire(address)) as wire:
        return wire.exchange([words], seconds)[0]


def pack(commands: Sequence[Command], loaded: set[Script]) -> bytes:
    return b"".join([_pack_one(for_the_wire(command, loaded)) for command in commands])


def check_replies(replies: list[object], address: Address) -> list[object]:
    for reply in replies:
        if isinstance(reply, hiredis.ReplyError):
            raise explain(reply, address)
    return replies


def explain(error: Exception, address: Address) -> PitasksError:
    """The error to show for a failed socket call or an error reply."""
    text = " ".join(str(error).split())
    if isinstance(error, hiredis.ProtocolError):
        return BrokerError(f"what answers at {address} is not Redis; check the URL's port and scheme")
    if isinstance(error, OSError):
        if getattr(error, "verify_message", None):
            return BrokerError(f"can't trust the certificate of {address}: {text}; name its authority in ssl_ca_certs")
        cause = error.strerror or text
        if address.is_link:
            return BrokerDown(f"can't reach the machine that added this one: {cause}; it connects again by itself")
        if address.is_door:
            return BrokerDown(f"can't reach the broker through this task's worker: {cause}; its task may have ended")
        return BrokerDown(f"can't reach the broker at {address}: {cause}; start it, or check PITASKS_URL")
    code, _, rest = text.removeprefix("ERR ").partition(" ")
    if text.startswith("ERR Protocol error: unauthenticated"):  # How Redis says NOAUTH to a large command.
        code = "NOAUTH"
    if code in _REFUSALS:
        return _REFUSALS[code](rest)
    if code in _PASSING:
        return BrokerDown(f"the broker at {address} is not ready: {text}; try again")
    if code == "FORMAT" and rest in ("1", keys.MIGRATING):
        return OldFormat(f"{address} holds format 1; any command, such as `pitasks ps`, migrates it")
    if code == "FORMAT":
        return BrokerError(f"{address} holds format {rest} and this pitasks reads format {FORMAT}; upgrade pitasks")
    if code in ("NOAUTH", "WRONGPASS", "AUTH"):
        cause = "wants a password" if code == "NOAUTH" else "refused the user name or password"
        return BrokerError(f"the broker at {address} {cause}; put the right one in the URL: redis://:PASSWORD@host")
    if "cluster node" in text:
        return BrokerError(f"the broker at {address} runs in cluster mode; use a single server")
    if "OOM" in text:
        return BrokerError(f"Redis at {address} is out of memory; raise its maxmemory, or free some")
    if "MISCONF" in text:
        return DiskFull(f"Redis at {address} can't write to its disk, which may be full; free some space there")
    if code == "NOPERM" or "ACL" in text:
        return BrokerError(f"the broker at {address} denies this user: {text}; widen its ACL")
    return BrokerError(f"the broker at {address} answered: {text}")
