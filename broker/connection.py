"""The broker as a program sees it: one per URL and process, safe to share between threads."""

import atexit
import contextlib
import os
import time
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import TypeVar

import hiredis

from pitasks.broker.address import REPLY_SECONDS, Address
from pitasks.broker.migration import check_format, migrate
from pitasks.broker.private.embedded import Embedded
from pitasks.broker.requests import Request, command, each, pair
from pitasks.broker.scripts import Argument, Command, Script
from pitasks.broker.wire import Dropped, OldFormat, Wire, check_replies, explain
from pitasks.machine import settings
from pitasks.machine.identity import remember_machine
from pitasks.records.errors import BrokerDown, BrokerError

# How long a call keeps trying through an outage before it reports one.
PATIENCE_SECONDS = 2.0
_IDLE_WIRES = 16
_READS = frozenset(["EXISTS", "GET", "HGET", "HGETALL", "HMGET", "HVALS", "SMEMBERS", "XRANGE", "ZRANGE"])
T = TypeVar("T")


class Broker:
    def __init__(self, address: Address, embedded: Embedded | None = None, *, is_unchecked: bool = False) -> None:
        self.address, self.is_unchecked = address, is_unchecked
        self.embedded = embedded
        # Rises with every failed call and long sleep, so that a watcher can tell whether its contact was unbroken.
        self.epoch = 0
        self.has_answered = False
        # What was posted, and has not been seen to succeed. In order, with no values.
        self.unconfirmed: dict[Command, None] = {}
        self._idle: deque[Wire] = deque()
        self._pid = os.getpid()

    def run(self, request: Request[T], *, timeout: float = REPLY_SECONDS) -> T:
        """One round trip. It is sent again after a lost reply, so it must be safe to repeat.

        This also starts the private broker if that is the one in use, and migrates a store of an older format.
        """
        deadline, pause = 0.0, 0.0
        while True:
            try:
                if self.embedded:
                    self.embedded.ensure(recheck=bool(deadline))
                elif self.is_unchecked:
                    return self._with_format_check(request, timeout)
                return self.attempt(request, timeout=timeout)
            except OldFormat:
                migrate(self.address, self.embedded.any_worker_is_running if self.embedded else None)
            except BrokerDown as error:
                now = time.monotonic()
                deadline = deadline or now + PATIENCE_SECONDS
                if now > deadline or isinstance(error.__cause__, TimeoutError):
                    raise
                time.sleep(pause)
                pause = min(0.2, pause * 2 or 0.01)

    def _with_format_check(self, request: Request[T], timeout: float) -> T:
        """A script checks the format itself. A plain command that writes must wait for the check."""
        if all(isinstance(words[0], Script) or words[0] in _READS for words in request.commands):
            reply = self.attempt(pair(check_format(), request), timeout=timeout)[1]
        else:
            self.attempt(check_format())
            reply = self.attempt(request, timeout=timeout)
        self.is_unchecked = False
        return reply

    def attempt(self, request: Request[T], *, timeout: float = REPLY_SECONDS) -> T:
        """One try, which starts nothing. A kept connection that proves to have been dropped doesn't count as one."""
        try:
            return request.read(self._exchange(self._idle_wire(), request.commands, timeout))
        except BrokerDown as error:
            if not isinstance(error.__cause__, Dropped):
                raise
        return request.read(self._exchange(None, request.commands, timeout))

    def call(self, *words: Argument) -> object:
        """A command whose reply needs no type."""
        return self.run(command(object, *words))

    def _exchange(self, wire: Wire | None, commands: Sequence[Command], timeout: float) -> list[object]:
        try:
            wire = wire or Wire(self.address)
            exchange = partial(self._after_posts, wire) if self.unconfirmed or wire.posted else wire.exchange
            replies = check_replies(exchange(commands, timeout), self.address)
        except BaseException as error:
            if wire:
                wire.close()
            if isinstance(error, OSError | hiredis.ProtocolError):
                self.epoch += 1
                self.disconnect()
                raise error if isinstance(error, BrokerDown) else explain(error, self.address) from error
            raise
        if not self.has_answered:
            self.has_answered = True
            remember_machine()
        self._put_back(wire)
        return replies

    def post(self, request: Request[object]) -> None:
        """Sends without waiting for the replies. Until those are seen, the commands go ahead of every later call.

        So this process never finds them undone, whatever is lost on the way.
        """
        self.unconfirmed.update(dict.fromkeys(request.commands))
        if wire := self._idle_wire():  # Connecting could block. Without one, the next call or heartbeat sends them.
            try:
                wire.post(request.commands)
            except OSError:
                wire.close()
            else:
                self._put_back(wire)

    def confirm(self) -> None:
        """Sees through what was posted, unless the broker is away. It starts nothing."""
        for _ in range(2):  # The first try may be on a connection that has died.
            with contextlib.suppress(BrokerError):
                if self.unconfirmed:
                    self.attempt(each([]))

    def _after_posts(self, wire: Wire, commands: Sequence[Command], timeout: float) -> list[object]:
        sent = set(wire.posted)
        again = [one for one in self.unconfirmed.copy() if one not in sent]
        posted = wire.posted + again
        replies = wire.exchange([*again, *commands], timeout)
        for one, reply in zip(posted, replies, strict=False):
            error = explain(reply, self.address) if isinstance(reply, hiredis.ReplyError) else None
            if isinstance(error, BrokerDown):
                raise error
            if not isinstance(error, BrokerError):  # A Redis that can't write for now still answers reads.
                self.unconfirmed.pop(one, None)
        return replies[len(posted) :]

    def info(self, *sections: str) -> dict[str, str]:
        """The fields of INFO."""
        lines = "".join(self.run(each(command(str, "INFO", section) for section in sections)))
        return dict(line.split(":", 1) for line in lines.splitlines() if ":" in line)

    def _idle_wire(self) -> Wire | None:
        if self._pid != os.getpid():  # After a fork, the sockets are the parent's.
            self._pid = os.getpid()
            self.disconnect()
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _put_back(self, wire: Wire) -> None:
        if len(self._idle) < _IDLE_WIRES:
            wire.was_kept = True
            self._idle.append(wire)
        else:
            wire.close()

    def disconnect(self) -> None:
        idle, self._idle = self._idle, deque()
        for wire in list(idle):
            wire.close()


_brokers: dict[str, Broker] = {}


@atexit.register
def _confirm_all() -> None:
    for broker in list(_brokers.values()):
        broker.confirm()


def connect(url: str | None = None) -> Broker:
    """The broker that the settings name, or the private one. No socket is opened until the first call."""
    url, embedded = settings.setting("url", url), None
    if not url:
        embedded = Embedded(settings.state_dir())
        url = embedded.url
    elif os.environ.get("PITASKS_TASK") and (configured := settings.config().url) and str(Address(configured)) == url:
        url = configured  # A shell task is given the URL without its password.
    key = f"{bool(embedded)} {url}"
    return _brokers.get(key) or _brokers.setdefault(key, Broker(Address(url), embedded, is_unchecked=True))
