"""A task's changes as a git patch, and applying one whole or not at all."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import NamedTemporaryFile

from pitasks.broker.errors import PitasksError
from pitasks.machine.git import Git, GitError, nul_separated, some_of
from pitasks.machine.workspace import CHUNK
from pitasks.machine.workspace.snapshot import WorkTree, look_at_every_file, write_files

_APPLY = ("apply", "--cached", "--whitespace=nowarn", "--no-ignore-whitespace")


class Conflict(PitasksError):
    """The patch doesn't fit the working tree, which is as it was."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"the patch conflicts with this working tree, so nothing was changed: {cause}")


@dataclass(frozen=True)
class Difference:
    git: Git
    before: str
    after: str

    def files(self) -> dict[str, str]:
        """Each changed path, with git's letter for it: A(dded), D(eleted), M(odified) or T(ype changed)."""
        fields = self.git.names("diff-tree", "-r", "-z", "--name-status", self.before, self.after)
        return dict(zip(fields[1::2], fields[::2], strict=True))

    def patch(self) -> Iterator[bytes]:
        with self.git.reading("diff-tree", "-r", "--binary", "--full-index", self.before, self.after) as stream:
            yield from iter(lambda: stream.read(CHUNK), b"")


def apply(folder: Path, patch: Iterable[bytes]) -> dict[str, str]:
    """Merge a patch into the working tree around `folder`. Returns the files that this changed.

    The merge is worked out in a scratch index, and no file is written until all of it is known to fit.
    """
    with WorkTree.around(folder).scratch_index() as git, NamedTemporaryFile(prefix="pitasks-") as file:
        file.writelines(patch)
        file.flush()
        if not file.tell():
            return {}
        look_at_every_file(git)
        before = write_files(git)
        after = _merged(_second_index(git), before, file.name)
        files = Difference(git, before, after).files()
        _refuse_obstacles(git.folder, files)
        _write(git, before, after, files)
        return files


def _second_index(git: Git) -> Git:
    """The first must stay true to the files, to notice an edit that is made meanwhile."""
    first = git.env["GIT_INDEX_FILE"]
    return git.using(GIT_INDEX_FILE=shutil.copy2(first, f"{first}.2"))


def _merged(git: Git, before: str, patch: str) -> str:
    try:
        git.run(*_APPLY, "--3way", patch)
    except GitError as error:
        if unmerged := [row.partition("\t")[2] for row in git.names("ls-files", "-z", "--unmerged")]:
            raise Conflict(f"both changed {some_of(dict.fromkeys(unmerged))}") from None
        if git.maybe(*_APPLY, "--reverse", "--check", patch) is not None:
            return before  # it was applied earlier
        causes = [line.rpartition("error: ")[2] for line in str(error).split("\n") if "error: " in line]
        raise Conflict("; ".join(causes[-5:]) or str(error)) from None
    return git.line("write-tree")


def _refuse_obstacles(root: Path, files: dict[str, str]) -> None:
    """Git would overwrite an ignored file without a word, and only warns where it can't delete one."""
    leaving = {os.lstat(root / name).st_ino for name in files if files[name] == "D" and os.path.lexists(root / name)}
    if blocked := [name for name in files if files[name] == "A" and _occupied(root, name, leaving)]:
        raise Conflict(f"ignored files are in the way of {some_of(blocked)}")
    folders = {(root / name).parent for name in files}
    if locked := [str(folder) for folder in folders if folder.is_dir() and not os.access(folder, os.W_OK)]:
        raise Conflict(f"you can't write to {some_of(sorted(locked))}")


def _occupied(root: Path, name: str, leaving: set[int]) -> bool:
    path = root
    for part in PurePosixPath(name).parts:
        path /= part
        if not os.path.lexists(path):
            return False
        if not _is_folder(path):
            return path.lstat().st_ino not in leaving
    return any(not _is_folder(inner) and inner.lstat().st_ino not in leaving for inner in path.rglob("*"))


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _write(git: Git, before: str, after: str, files: dict[str, str]) -> None:
    git.run("read-tree", "--dry-run", "-m", "-u", before, after)  # a refusal here needs no undoing
    try:
        git.run("read-tree", "-m", "-u", before, after)
    except BaseException:  # a full disk, a failing filter, Ctrl-C
        _undo(git, before, files)
        raise


def _undo(git: Git, before: str, files: dict[str, str]) -> None:
    for path in (git.folder / name for name in files if files[name] == "A"):
        if path.parent.resolve() == path.parent:  # not through a symlink that the patch had yet to replace
            with suppress(OSError):
                path.unlink(missing_ok=True)
                os.removedirs(path.parent)
    git.run("read-tree", before)
    git.run("checkout-index", "--force", "-z", "--stdin", stdin=nul_separated(n for n in files if files[n] != "A"))
