"""The folder that a workspace is a copy of: a git working tree, or a folder that is in none."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pitasks.machine import settings
from pitasks.machine.identity import digest
from pitasks.records.errors import BadInput
from pitasks.workspaces import verbatim
from pitasks.workspaces.git import Git


@dataclass(frozen=True)
class Project:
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

    @cached_property
    def git(self) -> Git:
        """A repository of our own, with the project as its working tree. It has none of the user's settings.

        It converts no file, takes a submodule's files for the project's own, and reads the objects of the project's
        repositories and snapshots. What it writes stays out of those repositories. Give it a GIT_INDEX_FILE.
        """
        path = settings.private_dir("workspaces", "projects") / digest(bytes(self.root))
        if not path.exists():
            own, objects, kind = Git(self.root), path / "none", "sha1"
            if self.is_repository:
                objects = self.root / own.line("rev-parse", "--git-path", "objects")
                kind = own.maybe("config", "extensions.objectFormat") or kind
            verbatim.make_repository(path, kind, objects, b"")
        return Git(self.root).using(GIT_DIR=path, GIT_WORK_TREE=self.root)


def has_repository(folder: str | bytes | Path) -> bool:
    """A sandbox may leave an empty `.git` where there is no repository."""
    marker = os.fsencode(folder) + b"/.git"
    return os.path.exists(marker + b"/HEAD") or (os.path.isfile(marker) and os.path.getsize(marker) > 0)
