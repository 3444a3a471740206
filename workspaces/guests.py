"""Detached tasks that were launched to run in another task's warm copy, and so may outlive that task there.

Each is a file in the copy's `guests` folder, from its launch until it is known to have ended.
"""

import os
import time
from contextlib import suppress
from pathlib import Path

from pitasks.broker import tasks
from pitasks.broker.connection import Broker
from pitasks.workspaces import KEPT_FOR, pool


def admit(task_id: str, cwd: bytes) -> None:
    """Does nothing outside a warm copy. A sandboxed launcher can't write there, so its door calls this too."""
    with suppress(OSError):
        for folder in set(Path(os.fsdecode(cwd)).resolve().parents).intersection(pool.folders()):
            (folder / "guests").mkdir(exist_ok=True)
            (folder / "guests" / task_id).touch()


def of(folder: Path) -> list[Path]:
    return list(folder.glob("guests/*"))


def forget_ended(broker: Broker) -> None:
    """One that this broker doesn't know may be another's, or not stored yet, so it stays as long as a copy would."""
    found = [guest for folder in pool.folders() for guest in of(folder)]
    for guest, state in zip(found, tasks.states(broker, [guest.name for guest in found]), strict=True):
        with suppress(FileNotFoundError):
            if state.reason if state else time.time() - guest.stat().st_mtime > KEPT_FOR:
                guest.unlink()
