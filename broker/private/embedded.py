"""The private server and workers that stand in when no URL is set.

One worker usually serves every command. A launcher whose confinement or limits it can't reproduce starts another,
which inherits them. A worker's lock file holds the context of the command that started it.
"""

import contextlib
import fcntl
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec

from pitasks.broker import keys
from pitasks.broker.address import Address
from pitasks.broker.migration import migrate
from pitasks.broker.private.server import PrivateServer
from pitasks.broker.requests import command, pair, script
from pitasks.broker.wire import OldFormat, Wire
from pitasks.machine import daemons
from pitasks.machine.identity import this_machine
from pitasks.machine.patience import within
from pitasks.records.errors import BrokerDown, BrokerError
from pitasks.records.version import VERSION

if TYPE_CHECKING:
    from pitasks.machine.context import Context

T = TypeVar("T")
_ENROLLED = command(set[str], "SMEMBERS", keys.WORKERS)
_ELSEWHERE = "set PITASKS_HOME to another folder"
_RECHECK_SECONDS = 0.25
_WORKER_START_SECONDS = 10
# Longer than the slowest stop. A command that is suspended would keep the lock for ever.
_START_LOCK_SECONDS = 40


@script
def _retire_other_versions(*, version: str) -> None:
    """Has the private workers of other versions finish their tasks and take no more."""


class Embedded:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.folder = home / "broker"
        self.server = PrivateServer(self.folder)
        self.url = self.server.url
        self._prefix = f"worker-{VERSION}-{this_machine().id}-"
        self._stopped_on_purpose = self.folder / "down"
        self._checked_at = -1.0
        # The latest launcher's context, and the lock of the worker that can reproduce it.
        self._chosen: tuple[Context, Path] | None = None

    def ensure(self, *, recheck: bool = False) -> None:
        """Starts the server or a worker if there is none, once, however many processes ask together."""
        if not recheck and time.monotonic() - self._checked_at < _RECHECK_SECONDS:
            return
        if recheck or not self._is_up():
            self._start(self._ensure_worker)
        self._checked_at = time.monotonic()

    def worker_for(self, context: "Context") -> str:
        """Before a launch: sees to it that a worker can reproduce this process's context. Returns that one's key."""
        chosen = self._chosen
        if chosen is None or chosen[0] is not context or time.monotonic() - self._checked_at > _RECHECK_SECONDS:
            lock = self._fit_for(context) if self.server.is_running() else None
            lock = lock or self._start(lambda: self._fit_for(context) or self._start_worker(context))
            chosen = self._chosen = context, lock
            self._checked_at = time.monotonic()
        return key_of(chosen[1])

    def revive(self, *, worker: bool = True) -> None:
        """Like `ensure`, for a background duty: it respects `pitasks down`."""
        if not (self._is_up() if worker else self.server.is_running()) and self.folder.exists():
            with self._start_lock():
                if not self.is_stopped_on_purpose():
                    self.server.ensure()
                    if worker:
                        self._ensure_worker()

    def serving(self) -> list[Path]:
        """The locks of this version's workers that take tasks."""
        return [lock for lock in self.folder.glob(f"{self._prefix}*.lock") if daemons.is_locked(lock)]

    def step_aside(self, lock: Path) -> None:
        """For a worker that takes no more tasks, so that the next command starts another."""
        if daemons.is_ours(lock):
            daemons.move_aside(lock)

    def serves_another_version(self) -> bool:
        others = set(self.folder.glob("worker-[0-9]*.lock")) - set(self.folder.glob(f"worker-{VERSION}-*.lock"))
        return any(map(daemons.is_locked, others)) and not self.serving()

    def is_stopped_on_purpose(self) -> bool:
        return self._stopped_on_purpose.exists()

    def any_worker_is_running(self) -> bool:
        return any(map(daemons.is_locked, self.folder.glob("worker-*.lock")))

    @contextlib.contextmanager
    def stopping(self, *, on_purpose: bool) -> Iterator[None]:
        """While this is open nothing can be started. After a stop `on_purpose`, only a command starts it again."""
        with self._start_lock():
            if on_purpose:
                self._stopped_on_purpose.touch()
            self._checked_at = -1.0
            yield

    @contextlib.contextmanager
    def _start_lock(self) -> Iterator[None]:
        try:
            self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
            for folder in (self.folder, self.server.socket.parent):
                daemons.make_private(folder)
            lock = open(self.folder / "start.lock", "a", opener=daemons.private)  # noqa: SIM115
        except OSError as error:
            raise BrokerError(f"can't use {self.folder}: {error.strerror}; {_ELSEWHERE}") from None
        with lock:
            if not within(_START_LOCK_SECONDS, lambda: _try_lock(lock.fileno())):
                raise BrokerError(
                    f"another process has held {lock.name} for {_START_LOCK_SECONDS}s, starting or stopping the "
                    "private broker; resume or end it"
                )
            yield

    def _is_up(self) -> bool:
        return self.server.is_running() and bool(self.serving())

    def _fit_for(self, context: "Context") -> Path | None:
        from pitasks.machine.context import decode_context

        for lock in self.serving():
            with contextlib.suppress(OSError, msgspec.DecodeError):
                if key_of(lock) == context.key or decode_context(lock.read_bytes()).can_reproduce(context):
                    return lock
        return None

    def _start(self, step: Callable[[], T]) -> T:
        """A migration may wait for hours, so it is not done under the lock, which `down` needs too."""
        while True:
            with self._start_lock(), contextlib.suppress(OldFormat):
                self._stopped_on_purpose.unlink(missing_ok=True)
                self.server.ensure()
                return step()
            with contextlib.suppress(BrokerDown):
                migrate(Address(self.url), self.any_worker_is_running)

    def _ensure_worker(self) -> None:
        if not self.serving():
            from pitasks.machine.context import Context

            self._start_worker(Context.current())

    def _start_worker(self, context: "Context") -> Path:
        with contextlib.closing(Wire(Address(self.url))) as wire:
            _, earlier = wire.run(pair(_retire_other_versions(version=VERSION), _ENROLLED))
            for unused in self.folder.glob("worker-*.lock"):
                if not daemons.is_locked(unused):
                    unused.unlink(missing_ok=True)
            lock, log = self.folder / f"{self._prefix}{context.key}.lock", self.folder / "worker.log"
            # If this fails, only its name says whom it serves.
            with contextlib.suppress(OSError), open(lock, "wb", opener=daemons.private) as file:
                file.write(context.encode())
            argv = [sys.executable, "-P", "-m", "pitasks.workers.embedded", str(lock), context.confinement.sandbox]
            daemons.start(argv, self.home, lock, log)
            within(_WORKER_START_SECONDS, lambda: not (daemons.is_locked(lock) and wire.run(_ENROLLED) <= earlier))
            if not daemons.is_locked(lock) and wire.run(_ENROLLED) <= earlier:
                raise daemons.did_not_start("worker", log)
        return lock


def key_of(lock: Path) -> str:
    return lock.stem.rpartition("-")[2]


def _try_lock(descriptor: int) -> bool:
    with contextlib.suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
