"""The folder that a workspace is a copy of: a git working tree, or a folder that is in none."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from pitasks.machine import settings
from pitasks.machine.files import remove_path
from pitasks.machine.identity import digest
from pitasks.records.errors import BadInput, PitasksError
from pitasks.workspaces import KEPT_FOR
from pitasks.workspaces.git import Git, GitError, one_a_line
from pitasks.workspaces.objects import ObjectStore
from pitasks.workspaces.repositories import UsersRepository


class Project(Struct, frozen=True, dict=True):
    root: Path
    prefix: str  # the folder that it was found from, below the root
    is_repository: bool

    @classmethod
    def around(cls, folder: Path) -> "Project":
        """Runs no git."""
        start = folder.resolve()
        if not start.is_dir():
            raise BadInput(f"{str(folder)!r} is not a folder")
        root = next((one for one in (start, *start.parents) if has_repository(one)), None)
        return cls(root or start, os.path.relpath(start, root or start), bool(root))

    def check(self) -> None:
        """A launch from the wrong folder must not send all of someone's files, keys included."""
        if not self.is_repository and Path.home().resolve().is_relative_to(self.root):
            raise BadInput(f"a workspace of {str(self.root)!r} would hold all of your home", "run this in a project")

    @property
    def memory(self) -> Path:
        """The file that says what its last snapshot found."""
        return _projects() / digest(bytes(self.root)) / "memory"

    @property
    def is_large(self) -> bool:
        """Whether its last snapshot had some thousands of files."""
        return self.memory.exists() and self.memory.stat().st_size > 200_000

    def open_store(self) -> ObjectStore:
        """Where its snapshots are kept. That has only the objects that its repositories lack."""
        repository = UsersRepository(self.root) if self.is_repository else None
        borrowed = [repository.objects] if repository else []
        settings.private_dir("workspaces", "projects")
        store = ObjectStore(self.memory.parent, repository.object_format if repository else "sha1")
        store.create()
        store.borrow(borrowed)
        return store

    def hand_over(self, source: Git, blobs: Sequence[str]) -> None:
        """Puts some of a snapshot's objects where the user's own git finds them."""
        if self.is_repository and blobs:
            with suppress(GitError):
                pack = source.run("pack-objects", "--stdout", "--quiet", stdin=one_a_line(blobs))
                Git(self.root).run("unpack-objects", "-q", stdin=pack)

    @cached_property
    def git(self) -> Git:
        """A repository of our own, with the project as its working tree. It has none of the user's settings.

        It converts no file, takes a submodule's files for the project's own, and reads the objects of the project's
        repositories and snapshots. What it writes stays out of those repositories. Give it a GIT_INDEX_FILE.
        """
        return Git(self.root, self.open_store().git.env).using(GIT_WORK_TREE=self.root)


def tidy_projects() -> None:
    for marks in _projects().glob("*/*/held"):
        store = ObjectStore(marks.parents[1], marks.parent.name)
        with suppress(PitasksError, OSError), store.locked():  # Its repository may have gone.
            if time.time() - max(store.used().values(), default=marks.stat().st_mtime) > KEPT_FOR:
                remove_path(store.path.parent)
            else:
                store.tidy(borrowed=False)


def _projects() -> Path:
    return settings.state_dir() / "workspaces" / "projects"


def has_repository(folder: str | bytes | Path) -> bool:
    """A sandbox may leave an empty `.git` where there is no repository."""
    marker = os.fsencode(folder) + b"/.git"
    return os.path.exists(marker + b"/HEAD") or (os.path.isfile(marker) and os.path.getsize(marker) > 0)
