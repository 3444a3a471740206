"""A launcher tells the worker which warm copy it is about to need, so that both check their files at the same time."""

import logging
import threading
import time
from pathlib import Path
from typing import NamedTuple

from pitasks.records.errors import PitasksError
from pitasks.workspaces import pool
from pitasks.workspaces.contents import Contents

log = logging.getLogger("pitasks.worker")

# About as long as a launch takes. A task that comes later has its copy checked again.
_HOLDS_SECONDS = 0.5


class _Look(NamedTuple):
    contents: Contents
    version: object
    ended_at: float


_looking = threading.Lock()
_latest: dict[Path, _Look] = {}


def look_ahead(key: str) -> None:
    """At the copy that a task with this key would get, if that is free. Locking it would turn the task away."""
    if not _looking.acquire(blocking=False):
        return
    try:
        _latest.clear()
        for folder in (folder for folder in pool.folders() if folder.name == f"{key}-0"):
            version = _version(folder)
            if not any((folder / name).exists() for name in ("record.json", "laid")):
                [path] = (folder / "tree").iterdir()
                (contents := Contents(folder, path)).look()
                _latest[folder] = _Look(contents, version, time.monotonic())
    except (PitasksError, OSError, ValueError) as error:
        log.debug("could not look ahead at a copy: %s", error)
    finally:
        _looking.release()


def looked_at(folder: Path) -> Contents | None:
    """For whoever has locked the copy: what a look found just now, if no task has had the copy since."""
    with _looking:
        look = _latest.pop(folder, None)
    is_recent = look and time.monotonic() - look.ended_at < _HOLDS_SECONDS
    return look.contents if look and is_recent and look.version == _version(folder) else None


def _version(folder: Path) -> object:
    """Each task's checkout writes a new inventory."""
    return [(found.st_ino, found.st_ctime_ns) for found in map(Path.stat, folder.glob("inventory"))]
