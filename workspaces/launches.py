"""What a machine remembers of the workspaces that it launched, for `--from`, `get` and telling a stale result."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from pitasks.machine import settings
from pitasks.machine.files import read_or_empty
from pitasks.records.errors import PitasksError
from pitasks.records.text import encodable
from pitasks.workspaces import KEPT_FOR, loose, shelf, taking
from pitasks.workspaces.project import Project
from pitasks.workspaces.snapshot import Snapshot
from pitasks.workspaces.verbatim import IndexEntry

# A result that comes this soon to a launcher who is blocked on it is not worth a second scan of the project.
_AT_ONCE_NS = 1_000_000_000


class Launch(msgspec.Struct, frozen=True):
    snapshot: Snapshot
    leave_out: list[str]
    taken_ns: int  # by this machine's clock, as its files' times are
    # The tasks whose patches and outputs go over the snapshot, first to last.
    sources: list[str] = []
    is_awaited: bool = False


def folder() -> Path:
    return settings.state_dir() / "workspaces" / "launches"


def remember(task_id: str, launch: Launch) -> None:
    """Before the task is stored, so nobody reads it half written."""
    (settings.private_dir("workspaces", "launches") / task_id).write_bytes(msgspec.msgpack.encode(launch))
    if task_id.endswith("00"):  # now and then
        shelf.drop_expired(folder(), KEPT_FOR)


def recall(task_id: str) -> Launch | None:
    """None on any machine but its launcher's."""
    with suppress(msgspec.DecodeError):
        return msgspec.msgpack.decode(read_or_empty(folder() / task_id), type=Launch)
    return None


def remember_applied(task_id: str, files: Mapping[str, IndexEntry | None]) -> None:
    """The files as its patch leaves them. A task that goes on from it has those, so to that one they are no change."""
    rows = {os.fsencode(name): entry and f"{entry.mode} blob {entry.blob}".encode() for name, entry in files.items()}
    with suppress(OSError):
        (folder() / f"{task_id}.applied").write_bytes(msgspec.msgpack.encode(rows))


def _applied(task_id: str) -> dict[bytes, bytes | None]:
    with suppress(msgspec.DecodeError):
        return msgspec.msgpack.decode(read_or_empty(folder() / f"{task_id}.applied"), type=dict[bytes, bytes | None])
    return {}


def changed_since(task_id: str) -> list[str]:
    """The project's files that now differ from those which the task was given. It writes nothing."""
    launch = recall(task_id)
    if not launch or (launch.is_awaited and time.time_ns() - launch.taken_ns < _AT_ONCE_NS):
        return []
    try:
        top = taking.as_it_stands(Project.around(launch.snapshot.folder), launch.leave_out)
        if top.tree.hex() == launch.snapshot.files:
            return []
        rows = launch.snapshot.launchers_store.git.run("ls-tree", "-rz", launch.snapshot.files).split(b"\0")[:-1]
    except (PitasksError, OSError):  # The project has gone, which must not hold a result back.
        return []
    then = {name: about for about, _, name in (row.partition(b"\t") for row in rows)}
    now = {
        name: b"%o blob %s" % (loose.git_mode(file.mode), file.id.hex().encode())
        for name, file in top.all_files().items()
    }
    changed = {name for name in then.keys() | now.keys() if then.get(name) != now.get(name)}
    for source in launch.sources:
        changed -= {name for name, row in _applied(source).items() if row == now.get(name)}
    return sorted(encodable(os.fsdecode(name)) for name in changed)
