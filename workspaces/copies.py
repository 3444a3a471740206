"""The copies that tasks run in.

`copies/<task id>` is a task's copy, or a link to it, for as long as the task has it. A copy's folder holds:

    lock          held while someone works on it. Its time is that of the copy's last use
    record.json   the task that has it, and what it is a copy of
    origin        the project's path
    inventory     its files as its latest task found them; written last, so it marks a whole copy
    guests/       detached tasks that run in it too; see guests.py
    laid          paths that no later task may find
    verbatim/     the worker's own repository, through which it reads and writes objects
    repositories/ what each `.git` is restored from
    private/      for later stages
    tree/<name>/  the files
"""

import fcntl
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import IO

import msgspec

from pitasks.machine.files import read_or_empty, remove_path, write_atomically
from pitasks.machine.identity import new_token
from pitasks.workspaces import format1, guests, places, pool
from pitasks.workspaces.checkout import make_folder
from pitasks.workspaces.contents import Contents
from pitasks.workspaces.diffs import Difference
from pitasks.workspaces.git import Git, nul_separated
from pitasks.workspaces.looking_ahead import looked_at
from pitasks.workspaces.snapshot import Snapshot

# A file written in the same tick as the last run may seem no newer than what that built. macOS's make counts seconds.
_TICK_SECONDS = 1.0 if sys.platform == "darwin" else 0.01


class CopyRecord(msgspec.Struct, frozen=True):
    snapshot: Snapshot
    task: str = ""  # Format 1 had none.
    is_local: bool = False  # it borrows the launcher's objects
    worktree: bool = False  # format 1's word for that


class Copy:
    def __init__(self, folder: Path) -> None:
        self._listed = folder
        self.folder = folder.resolve()
        self.task_id = folder.name
        self._lock: IO[str] | None = None
        self.is_warm = False  # whether an earlier task ran in it

    @classmethod
    def all(cls) -> Iterator["Copy"]:
        """Those that tasks have."""
        for record in sorted(places.copies_folder().glob("*/record.json")):
            with suppress(FileNotFoundError):  # its task has just ended
                copy = cls(record.parent)
                _ = copy.record
                yield copy

    @classmethod
    def around(cls, path: Path) -> "Copy | None":
        for folder in (path, *path.parents):
            is_named_so = folder.name == "tree" and folder.parent.parent.name in ("copies", "pool")
            if is_named_so and folder.parents[2] in places.candidates() and cls(folder.parent).is_recorded:
                return cls(folder.parent)
        return None

    @property
    def is_recorded(self) -> bool:
        return (self.folder / "record.json").exists()

    @property
    def is_taken(self) -> bool:
        """By a task that is running, or whose patch is not stored yet."""
        with suppress(FileNotFoundError, msgspec.DecodeError):
            return (places.copies_folder() / Copy(self.folder).record.task).resolve() == self.folder
        return False

    @property
    def has_guests(self) -> bool:
        return bool(guests.of(self.folder))

    @cached_property
    def record(self) -> CopyRecord:
        return msgspec.json.decode((self.folder / "record.json").read_bytes(), type=CopyRecord)

    @cached_property
    def path(self) -> Path:
        name = self.record.snapshot.folder.name
        return self.folder / "tree" / (places.plain_name(name) if self.record.task else name or "root")

    @property
    def objects(self) -> Path:
        """The folder that has the snapshot's objects."""
        return Path(os.fsdecode((self.folder / "verbatim/objects/info/alternates").read_bytes())).resolve()

    @property
    def private(self) -> Path:
        """A folder outside the files, which lasts as long as they do. No sandboxed task can write to it."""
        (self.folder / "private").mkdir(exist_ok=True)
        return self.folder / "private"

    @cached_property
    def contents(self) -> Contents:
        return Contents(self.folder, self.path)

    def lock(self) -> bool:
        """Take the copy, unless a live process has it. The lock ends with its holder."""
        try:
            self._lock = (self.folder / "lock").open("r+")
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Its last holder may have removed it, or given it back to the pool.
            if not os.path.samestat(os.fstat(self._lock.fileno()), (self._listed / "lock").stat()):
                self.unlock()
        except (BlockingIOError, FileNotFoundError):
            self.unlock()
        return self._lock is not None

    def unlock(self) -> None:
        if self._lock:
            self._lock.close()
            self._lock = None

    def claim(self, snapshot: Snapshot, place: Path, key: str | None, *, is_local: bool) -> None:
        """Locks a copy in `place`: the first of the pool's with this key that is free, or with no key a new one."""
        choices = (place / "pool" / f"{key}-{n}" for n in count()) if key else [place / "copies" / self.task_id]
        for free in map(Copy, choices):
            free.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError, FileNotFoundError):
                (free.folder / "lock").touch(exist_ok=False)
            if free.lock() and not (free.is_taken or free.has_guests):
                break
            free.unlock()
        self.folder, self._lock = free.folder, free._lock
        self.record = CopyRecord(msgspec.structs.replace(snapshot, parcel=None), self.task_id, is_local)
        write_atomically(self.folder / "record.json", msgspec.json.encode(self.record))
        if self._listed.resolve() != self.folder:
            self._listed.symlink_to(self.folder)

    def check_out(self, objects: Path) -> Path:
        """Makes its files the snapshot's, whose objects are in that folder. Returns the task's directory."""
        snapshot, is_local = self.record.snapshot, self.record.is_local
        self.contents = looked_at(self.folder) or self.contents
        if self.contents.is_whole:
            with suppress(OSError):  # An earlier task may have left what we can't remove, such as files of root's.
                self._remove_laid()
                last_tick = pool.last_used(self.folder) // _TICK_SECONDS * _TICK_SECONDS
                self.contents.check_out(snapshot, objects, last_tick + _TICK_SECONDS, is_local=is_local)
                self.is_warm = True
        if not self.is_warm:
            self._empty()
            self.contents.check_out(snapshot, objects, 0, is_local=is_local)
        directory = self.path
        for name in Path(os.fsdecode(snapshot.prefix)).parts:  # it may be an ignored folder
            make_folder(bytes(directory := directory / name))
        return directory

    def remove_afterwards(self, names: Iterable[str]) -> None:
        """No later task finds these paths, however this one ends. Call it before laying a file over the tree."""
        with (self.folder / "laid").open("ab") as laid:
            laid.write(nul_separated(names))

    def start_from_here(self) -> None:
        """What has changed so far is no part of the task's patch."""
        self.contents.start_from_here()

    def difference(self) -> Difference | None:
        """What changed in the files, whatever the task did to its index or branches. None if it never had any."""
        record = self.record
        if not record.task and (self.folder / "index").exists() and self.path.exists():
            git, after = format1.changes_in(self.folder, self.path, record.snapshot, is_worktree=record.worktree)
            return Difference(git, record.snapshot.files, after)
        if not self.contents.is_whole:
            return None
        return Difference(self.contents.git, self.contents.start.files, self.contents.now())

    def commits(self) -> tuple[Git, str] | None:
        """If the task moved HEAD: a git with its objects and none of its settings, and the commit."""
        dot_git = self.contents.dot_gits().get(b"")
        if not (dot_git and (head := dot_git.head())) or head == self.record.snapshot.head:
            return None
        repository = self.contents.start.layout.repositories[b""]
        (shallow := self.folder / "shallow").write_bytes(
            repository.shallow if self.record.is_local else repository.history.shallow
        )
        folders = ":".join(map(str, dot_git.lend_objects()))
        return self.contents.git.using(GIT_ALTERNATE_OBJECT_DIRECTORIES=folders, GIT_SHALLOW_FILE=shallow), head

    def remove(self) -> None:
        """Its task is done with it. A copy of the pool's stays, for the next."""
        if self.folder.parent.name != "pool":
            return self.drop()
        with suppress(OSError):  # The next task tries again.
            self._remove_laid()
            self.contents.forget_changes()
        self._listed.unlink(missing_ok=True)
        (self.folder / "record.json").unlink(missing_ok=True)
        (self.folder / "lock").touch()
        self.unlock()

    def drop(self) -> None:
        """Deletes it."""
        for marker in ("inventory", "index"):  # first, or a half-removed copy would read as deletions
            (self.folder / marker).unlink(missing_ok=True)
        if self.is_recorded and self.record.worktree:
            format1.forget_worktree(self.record.snapshot, self.task_id, self.path)
        _throw_away(self.folder, self.folder.parents[1])
        self._listed.unlink(missing_ok=True)
        self.unlock()

    def drop_if_free(self) -> bool:
        """For a copy of the pool's."""
        if is_free := self.lock() and not (self.is_taken or self.has_guests):
            self.drop()
        self.unlock()
        return is_free

    def _empty(self) -> None:
        for name in set(os.listdir(self.folder)) - {"lock", "record.json"}:
            _throw_away(self.folder / name, self.folder.parents[1])
        (self.folder / "tree").mkdir()
        (self.folder / "origin").write_bytes(self.record.snapshot.root)
        del self.contents

    def _remove_laid(self) -> None:
        for name in read_or_empty(self.folder / "laid").split(b"\0")[:-1]:
            path = Path(os.path.normpath(self.path / os.fsdecode(name)))
            if self.path in path.parents and os.path.realpath(path.parent) == str(path.parent):
                remove_path(path)
        (self.folder / "laid").unlink(missing_ok=True)


def _throw_away(path: Path, place: Path) -> None:
    """It is out of the way at once, even if it can't all be deleted. Tidying tries again."""
    (place / "trash").mkdir(exist_ok=True)
    with suppress(FileNotFoundError):
        moved = path.rename(place / "trash" / new_token())
        with suppress(OSError):
            remove_path(moved)
