"""Reading an installation takes many files, so what was read is kept until a few stats say that it has changed."""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from pitasks.machine import settings
from pitasks.machine.files import read_or_empty, write_atomically
from pitasks.machine.identity import digest
from pitasks.records.version import VERSION
from pitasks.workspaces.setup.plan import Installation

# An installer that is still at work may change more without changing a folder's time.
_SETTLED_NS = 2 * 10**9

Stat = tuple[int, int, int]


class Description(msgspec.Struct):
    """`installation` has recipes for any machine, and `recipe_here` is for this one."""

    installation: Installation
    recipe_here: str
    has_own_code: bool = False


class _Kept(msgspec.Struct):
    stats: list[Stat]
    description: Description | None


def stats_of(paths: Iterable[Path]) -> list[Stat]:
    return [_stat(path) for path in paths]


def _stat(path: Path) -> Stat:
    try:
        found = os.stat(path)
    except OSError:
        return 0, 0, 0
    return found.st_mtime_ns, found.st_size, found.st_ino


def remembered(root: Path, watched: list[Path], describe: Callable[[], Description | None]) -> Description | None:
    """What `describe` gives, which may depend only on the paths that are watched."""
    place = settings.state_dir() / "workspaces" / "installations" / digest(VERSION, bytes(root), *map(bytes, watched))
    stats = stats_of(watched)
    with suppress(msgspec.DecodeError):
        if (kept := msgspec.msgpack.decode(read_or_empty(place), type=_Kept)).stats == stats:
            return kept.description
    description = describe()
    if all(abs(time.time_ns() - changed) > _SETTLED_NS for changed, _, _ in stats):
        with suppress(OSError):
            settings.private_dir("workspaces", "installations")
            write_atomically(place, msgspec.msgpack.encode(_Kept(stats, description)))
    return description


def read_plain(path: Path) -> bytes:
    """Not through a link, which a sandboxed task could have aimed at a file that it may not read."""
    return read_or_empty(path) if path.is_file() and not path.is_symlink() else b""
