"""Where copies go. Makefiles, shebangs and PATH break on a space, a colon and the like, so a copy's path has none."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pitasks.machine import settings
from pitasks.machine.identity import digest
from pitasks.records.errors import PitasksError

_AWKWARD = re.compile(r"[^\w./+@-]")


def copies_folder() -> Path:
    """Each copy is listed here, even one that is elsewhere."""
    return settings.state_dir() / "workspaces" / "copies"


def plain_name(name: str) -> str:
    return _AWKWARD.sub("_", name) or "root"


def candidates() -> Iterator[Path]:
    """The folders that may hold this state folder's copies, best first."""
    state = settings.state_dir().resolve()
    if not _AWKWARD.search(str(state)):
        yield state / "workspaces"
        return
    # Not /tmp, which a restart empties: a copy may hold the only record of a task's work.
    others = (Path(os.path.expanduser("~/.local/state")), Path("/var/tmp"))
    own = f"pitasks-{digest(os.fsencode(state), str(os.getuid()))[:12]}"
    for folder in (other.resolve() / own for other in others):
        if not _AWKWARD.search(str(folder)):
            yield folder


def is_ours(folder: Path) -> bool:
    return os.path.lexists(folder) and folder.lstat().st_uid == os.getuid()


def for_copies() -> Path:
    """The first of those that will do."""
    for folder in candidates():
        with suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if is_ours(folder):
                return folder
    raise PitasksError("it needs a path with no space in it; set PITASKS_HOME to such a folder")
