"""Which names a workspace passes over. Git gives each verdict, and is started only when a scan meets a new name."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import IO

from pitasks.workspaces.git import Git, GitError, scratch_folder

# For a folder that is no repository, which may have no .gitignore either.
USUAL_IGNORES = b".venv/\nvenv/\nnode_modules/\n__pycache__/\n.hg/\n.svn/\n.DS_Store\n"
_FITS_A_PIPE = 8192


class Patterns:
    """Gitignore patterns, and the .gitignore files below `folder`. With no folder there are only the patterns.

    A name is a path from that folder, and ends in a slash if it is a folder's.
    """

    def __init__(self, git: Git, running: ExitStack, patterns: bytes, folder: bytes | None) -> None:
        self._git, self._running, self._patterns, self._folder = git, running, patterns, folder

    def matching(self, names: Sequence[bytes]) -> set[bytes]:
        if not names or not (self._patterns or self._folder):
            return set()
        if not self._folder:  # Git looks at the disk to tell a folder from a file.
            for name in names:
                if name.endswith(b"/"):
                    os.makedirs(b"%s/tree/%s" % (self._scratch, name), exist_ok=True)
        return {name for batch in _batches(names) for name in self._ask(batch)}

    def _ask(self, names: list[bytes]) -> Iterator[bytes]:
        questions, answers = self._pipes
        questions.write(b"".join(b"./%s\0" % name.rstrip(b"/") for name in names))
        questions.flush()
        said = b""
        while said.count(0) < 4 * len(names):
            if not (more := os.read(answers.fileno(), 65536)):
                raise GitError("git check-ignore ended early")
            said += more
        for name, pattern in zip(names, said.split(b"\0")[2::4], strict=True):
            if pattern and not pattern.startswith(b"!"):
                yield name

    @cached_property
    def _scratch(self) -> bytes:
        scratch = self._running.enter_context(scratch_folder())
        (scratch / "tree").mkdir()
        (scratch / "patterns").write_bytes(self._patterns)
        return bytes(scratch)

    @cached_property
    def _pipes(self) -> tuple[IO[bytes], IO[bytes]]:
        folder = os.fsdecode(self._folder or self._scratch + b"/tree")
        git = Git(Path(folder), self._git.env).using(GIT_WORK_TREE=folder, GIT_FLUSH="1")
        patterns = f"core.excludesFile={os.fsdecode(self._scratch)}/patterns"
        options = ("--no-index", "--stdin", "-z", "--verbose", "--non-matching")
        return self._running.enter_context(git.conversing("-c", patterns, "check-ignore", *options, may_fail=True))


class Scope:
    """The rules of one repository, which hold from its root down to the next repository's."""

    has_changed = False  # since the last scan, other than in a .gitignore file

    def __init__(self, path: bytes, ignores: Patterns, left_out: Patterns) -> None:
        self._path, self._ignores, self._left_out = path, ignores, left_out

    def tracked(self) -> Collection[bytes]:
        """The files that count though a pattern matches them, and the folders above those."""
        return ()

    def passed_over(self, folder: bytes, names: Sequence[bytes]) -> set[bytes]:
        """Those of the names in a folder that a workspace leaves alone."""
        inner, tracked = folder[len(self._path) :], self.tracked()
        ignored = self._ignores.matching([inner + name for name in names if inner + name not in tracked])
        left_out = self._left_out.matching([folder + name for name in names if inner + name not in ignored])
        return {name for name in names if inner + name in ignored or folder + name in left_out}


def with_folders(files: Collection[bytes]) -> set[bytes]:
    found, above = set(files), files
    while above := {name[: name.rfind(b"/", 0, -1) + 1] for name in above} - {b""}:
        found |= above
    return found


def _batches(names: Sequence[bytes]) -> Iterator[list[bytes]]:
    """Git stops reading while its answers are unread, so a longer question could block us both."""
    batch: list[bytes] = []
    size = 0
    for name in names:
        if batch and size + len(name) > _FITS_A_PIPE:
            yield batch
            batch, size = [], 0
        batch.append(name)
        size += len(name) + 3
    yield batch
