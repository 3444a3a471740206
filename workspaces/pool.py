"""The warm copies that a machine keeps between runs, and their disk budget.

Each is a folder such as `pool/<key>-0`, laid out as copies.py says. Those with the same key are interchangeable.
"""

import os
import subprocess
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from pitasks.machine import settings
from pitasks.machine.files import read_or_empty
from pitasks.machine.identity import digest
from pitasks.records.sandbox import Sandbox
from pitasks.workspaces import KEPT_FOR, places

KEY_LENGTH = 12
# More may be in use at once. The rest go an hour after their last run.
_KEPT_OF_EACH = 4
_SPARE_SECONDS = 3600


def key_of(machine: str, root: bytes, sandboxes: Sequence[Sandbox]) -> str:
    """What one task leaves behind, the next may run or read. So they must be one user's, and confined alike."""
    return digest(machine, root, msgspec.json.encode(sandboxes))[:KEY_LENGTH]


def keys() -> list[str]:
    return sorted({folder.name[:KEY_LENGTH] for folder in folders()})


def folders() -> list[Path]:
    """The last used comes first."""
    found = [folder for place in filter(places.is_ours, places.candidates()) for folder in place.glob("pool/*")]
    return sorted(found, key=last_used, reverse=True)


def last_used(folder: Path) -> float:
    return _changed_at(folder / "lock")


def size(folder: Path, *, again: bool = False) -> int:
    """In bytes. It is measured once after each run."""
    noted = folder / "size"
    if not again and _changed_at(noted) > last_used(folder) and (known := read_or_empty(noted)):
        return int(known)
    said = subprocess.run(["du", "-sk", folder], capture_output=True, env={"PATH": os.defpath}).stdout.split()
    measured = int(said[0]) * 1024 if said else 0
    with suppress(OSError):
        noted.write_text(str(measured))
    return measured


def budget() -> int:
    """In bytes. On a small or crowded disk, the copies leave as much free as they take."""
    chosen, found = int(settings.config().warm_copies_gib * 2**30), folders()
    with suppress(IndexError, FileNotFoundError):
        disk = os.statvfs(found[0].parent)
        return min(chosen, (disk.f_bavail * disk.f_frsize + sum(map(size, found))) // 2)
    return chosen


def surplus() -> list[Path]:
    """The copies to drop."""
    left, counts, dropped = budget(), Counter[str](), []
    for folder in folders():
        counts[key := folder.name[:KEY_LENGTH]] += 1
        is_old = time.time() - last_used(folder) > (_SPARE_SECONDS if counts[key] > _KEPT_OF_EACH else KEPT_FOR)
        if is_old or size(folder) > left:
            dropped.append(folder)
        else:
            left -= size(folder)
    return dropped


def _changed_at(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except FileNotFoundError:
        return 0
