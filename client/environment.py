"""Hands the launcher's environment to a worker on the same machine, through a private file and never Redis."""

import os
import time
from pathlib import Path

import msgspec

from pitasks.broker import settings
from pitasks.broker.address import Address
from pitasks.broker.errors import Refused
from pitasks.broker.identity import digest, new_token

_LEAST_FREE_BYTES = 256 * 1024
# Launches in a burst share one look at the disk.
_CHECK_SECONDS = 0.01
_last: dict[Address, tuple[dict[bytes, bytes], str, float]] = {}


def environment_folder(address: Address) -> Path:
    """One per broker, since only that broker's workers know which files are still needed."""
    return settings.private_dir("env", digest(str(address))[:12])


def hand_over(address: Address) -> str:
    """The path of a file that holds the environment as it is now. Equal environments share a file."""
    current: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]  # Copying it costs a third of a launch.
    environment, path, checked_at = _last.get(address, ({}, "", 0.0))
    is_same, now = current == environment, time.monotonic()
    if is_same and now - checked_at < _CHECK_SECONDS:
        return path
    try:
        if not (is_same and _touch(path)):
            environment = current.copy()
            path = _write(environment_folder(address), environment)
        disk = os.statvfs(path)
    except OSError as error:
        raise Refused(f"can't write to {settings.state_dir()}: {error.strerror}; free some space there") from None
    if disk.f_blocks and disk.f_bavail * disk.f_frsize < _LEAST_FREE_BYTES:
        raise Refused(f"the disk that holds {settings.state_dir()} is full; free some space there")
    _last[address] = environment, path, now
    return path


def _touch(path: str) -> bool:
    # Workers delete files that no launch has used for a while.
    try:
        os.utime(path)
    except FileNotFoundError:
        return False
    return True


def _write(folder: Path, environment: dict[bytes, bytes]) -> str:
    content = msgspec.msgpack.encode({name: value for name, value in environment.items() if name != b"PITASKS_URL"})
    path = folder / digest(content)
    if not _touch(str(path)):
        draft = Path(f"{path}.{new_token()}")
        draft.touch(0o600)
        draft.write_bytes(content)
        draft.replace(path)
    return str(path)
