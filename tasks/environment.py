"""Hands the launcher's environment and context to a worker on the same machine, by a private file and never Redis."""

import contextlib
import os
import sys
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec

from pitasks.broker import schedules
from pitasks.broker.address import Address
from pitasks.broker.connection import Broker
from pitasks.broker.tasks import needed_env_files, through_door
from pitasks.machine import settings
from pitasks.machine.context import Context
from pitasks.machine.files import write_atomically
from pitasks.machine.identity import digest, this_machine
from pitasks.records.errors import BrokerError, Refused
from pitasks.records.shell import HostShell

# The context and the host's shell travel among the variables, under names that none can have.
CONTEXT, SHELL = b"=", b"=shell"
_LEAST_FREE_BYTES = 256 * 1024
# Launches in a burst share one look at the disk.
_CHECK_SECONDS = 0.01
# Longer than a launch can take to reach Redis.
_GRACE_SECONDS = 10.0
# A launcher clears up too, but only what no worker has looked at for this long.
_NEGLECTED_SECONDS = 600.0


class _HandedOver(NamedTuple):
    variables: dict[bytes, bytes]
    context: Context
    worker: str
    path: str
    checked_at: float


_last: dict[Address, _HandedOver] = {}


def environment_folder(address: Address) -> Path:
    """One per broker, since only that broker's workers know which files are still needed."""
    return settings.private_dir("env", digest(str(address))[:12])


def note_served(address: Address, queues: list[str]) -> None:
    """Tells this machine's launchers that a task on these queues may run here."""
    for queue in queues:
        with contextlib.suppress(OSError):
            _marker(settings.state_dir(), address, queue).mkdir(mode=0o700, parents=True, exist_ok=True)


@cache
def _marker(home: Path, address: Address, queue: str) -> Path:
    return home / "env" / "served" / digest(str(address), queue)


def may_run_here(broker: Broker, queue: str | None) -> bool:
    machine = this_machine()
    is_local = queue in (None, machine.queue, machine.host) or (queue == "default" and broker.embedded is not None)
    return is_local or _marker(settings.state_dir(), broker.address, queue).exists()


def hand_over(broker: Broker, queue: str | None = None, shell: HostShell | None = None) -> str | None:
    """The path of a file that holds both as they are now, or None if the queue leads only to other machines."""
    if not (broker.address.is_door or may_run_here(broker, queue)):
        return None
    variables: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]  # A copy costs a third of a launch.
    if shell:
        if shell.variables is not None:
            variables = {os.fsencode(name): os.fsencode(value) for name, value in shell.variables.items()}
        variables = variables | {SHELL: msgspec.json.encode(msgspec.structs.replace(shell, variables=None))}
    context, last, now = Context.current(), _last.get(broker.address), time.monotonic()
    if broker.address.is_door:
        return through_door(broker, _encode(variables, context))
    worker = broker.embedded.worker_for(context) if broker.embedded else "any"
    if last and not (last.context is context and last.worker == worker and last.variables == variables):
        last = None
    if last and now - last.checked_at < _CHECK_SECONDS:
        return last.path
    try:
        if not (last and _touch(last.path)):
            variables = variables.copy()
            last = _HandedOver(variables, context, worker, write(broker, _encode(variables, context), worker), now)
        disk = os.statvfs(last.path)
    except OSError as error:
        raise Refused(f"can't write to {settings.state_dir()}: {error.strerror}; free some space there") from None
    if disk.f_blocks and disk.f_bavail * disk.f_frsize < _LEAST_FREE_BYTES:
        raise Refused(f"the disk that holds {settings.state_dir()} is full; free some space there")
    _last[broker.address] = last._replace(checked_at=now)
    return last.path


def trim(broker: Broker, after_seconds: float = _GRACE_SECONDS) -> None:
    """The files hold secrets, so each goes once no task or schedule needs it."""
    folder = environment_folder(broker.address)
    stale = {entry.path for entry in os.scandir(folder) if _is_older(entry.path, after_seconds)}
    if not stale:
        return
    needed = needed_env_files(broker, stale) | schedules.environment_files(broker)
    for path in stale:
        if path in needed:
            _touch(path)
        elif _is_older(path, after_seconds):
            Path(path).unlink(missing_ok=True)


def _is_older(path: str, seconds: float) -> bool:
    try:
        return abs(time.time() - os.stat(path).st_mtime) > seconds
    except FileNotFoundError:
        return False


def _touch(path: str) -> bool:
    try:
        os.utime(path)
    except FileNotFoundError:
        return False
    return True


def _encode(variables: dict[bytes, bytes], context: Context) -> bytes:
    handed = _without_pythons_locale(variables) | {CONTEXT: context.encode()}
    handed.pop(b"PITASKS_URL", None)
    handed.pop(b"PITASKS_FLEET_KEY", None)
    return msgspec.msgpack.encode(handed)


def write(broker: Broker, content: bytes, worker: str) -> str:
    """Equal environments share a file. Its name says which of the private workers can run the task."""
    path = environment_folder(broker.address) / f"{worker}-{digest(content)}"
    if not _touch(str(path)):
        with contextlib.suppress(BrokerError):  # The launch reports it.
            trim(broker, _NEGLECTED_SECONDS)
        write_atomically(path, content, mode=0o600)
    return str(path)


def _without_pythons_locale(variables: dict[bytes, bytes]) -> dict[bytes, bytes]:
    """Python sets LC_CTYPE for itself when it starts in the C locale."""
    if not (sys.flags.utf8_mode and variables.get(b"LC_CTYPE") in (b"C.UTF-8", b"C.utf8", b"UTF-8")):
        return variables
    import psutil

    given = psutil.Process().environ().get("LC_CTYPE")
    rest = {name: value for name, value in variables.items() if name != b"LC_CTYPE"}
    return rest if given is None else rest | {b"LC_CTYPE": os.fsencode(given)}
