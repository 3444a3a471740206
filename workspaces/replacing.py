"""Replaces files in a working tree, all of them or none.

The new files are written first, elsewhere. What is left is only moves, and each of those can be moved back.
"""

import os
import shutil
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from tempfile import mkdtemp

from pitasks.records.errors import PitasksError
from pitasks.workspaces.git import some_paths
from pitasks.workspaces.verbatim import IndexEntry

# Shown the paths that may be written, before any is. It raises to refuse.
Review = Callable[[Sequence[Path]], None]


class Replacement:
    """Make it before reading the files, so that it notices an edit that is made meanwhile."""

    def __init__(self, root: Path, names: Sequence[str]) -> None:
        self._root = root
        self._seen = {name: _signature(root / name) for name in names}
        self._new: dict[str, Path] = {}
        self._holds_originals = False

    @contextmanager
    def staging(self) -> Iterator[None]:
        dot_git = self._root / ".git"  # There, git and file watchers see no drafts.
        parent = dot_git if _is_folder(dot_git) and os.access(dot_git, os.W_OK) else self._root
        self._folder = Path(mkdtemp(prefix="pitasks-apply-", dir=parent))
        try:
            yield
        except PitasksError:  # Some are OSErrors too.
            raise
        except OSError as error:
            state = f"your earlier files are in {self._folder}" if self._holds_originals else "nothing was changed"
            raise PitasksError(f"can't write the task's files: {error}; {state}") from None
        finally:
            if not self._holds_originals:
                shutil.rmtree(self._folder)

    def draft(self, name: str) -> Path:
        """Where to write what is to become this file."""
        return self._new.setdefault(name, self._folder / str(len(self._new)))

    def prepare(self, name: str, content: bytes, before: IndexEntry | None, after: IndexEntry) -> None:
        draft = self.draft(name)
        if not after.is_regular:
            draft.symlink_to(os.fsdecode(content))
            return
        is_program = after.mode == "100755"
        draft.touch(0o777 if is_program else 0o666)
        draft.write_bytes(content)
        if before and before.is_regular and self._seen[name]:  # git knows one bit of a mode, and the rest is the user's
            mode = stat.S_IMODE((self._root / name).stat().st_mode)
            if before.mode != after.mode:
                mode = mode | (mode & 0o444) >> 2 if is_program else mode & ~0o111
            draft.chmod(mode)

    def obstacle(self, files: Mapping[str, str]) -> str | None:
        """`files` gives git's letter for each change."""
        root = self._root
        if edited := [name for name in files if _signature(root / name) != self._seen[name]]:
            return f"{some_paths(edited)} changed just now"
        leaving = {os.lstat(root / name).st_ino for name in self._leaving(files)}
        if blocked := [name for name in self._new if _occupied(root, name, leaving)]:
            return f"other files are in the way of {some_paths(blocked)}"
        folders = {(root / name).parent for name in files}
        if locked := [str(folder) for folder in folders if folder.is_dir() and not os.access(folder, os.W_OK)]:
            return f"you can't write to {some_paths(sorted(locked))}"
        return None

    def commit(self, files: Mapping[str, str]) -> None:
        with ExitStack() as undo:

            def move(source: Path, target: Path) -> None:
                shutil.move(source, target)
                undo.callback(shutil.move, target, source)

            self._holds_originals = True
            undo.callback(self._release_originals, self._folder / "old")
            for name in self._leaving(files):
                (self._folder / "old" / name).parent.mkdir(parents=True, exist_ok=True)
                move(self._root / name, self._folder / "old" / name)
            for name, draft in self._new.items():
                path = self._root / name
                for folder in reversed([folder for folder in path.parents if not folder.exists()]):
                    folder.mkdir()
                    undo.callback(folder.rmdir)
                if _is_folder(path):  # with no file left in it
                    move(path, draft.with_suffix(".folder"))
                move(draft, path)
            undo.pop_all()
        self._holds_originals = False
        for name in files.keys() - self._new.keys():
            _remove_empty_parents(self._root / name)

    def _leaving(self, files: Mapping[str, str]) -> list[str]:
        return [name for name, letter in files.items() if letter != "A" and _is_own_file(self._root / name)]

    def _release_originals(self, folder: Path) -> None:
        self._holds_originals = any(not _is_folder(path) for path in folder.rglob("*"))


def _signature(path: Path) -> tuple[int, ...] | None:
    try:
        found = path.lstat()
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_ctime_ns


def _is_own_file(path: Path) -> bool:
    """Outside a sparse checkout, git lists a file whatever is in its place."""
    return os.path.lexists(path) and not _is_folder(path) and _is_real(path.parent)


def _is_real(folder: Path) -> bool:
    return os.path.realpath(folder) == str(folder)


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


def _remove_empty_parents(path: Path) -> None:
    with suppress(OSError):
        for folder in path.parents:
            if not _is_real(folder) or folder.samefile("."):
                return
            folder.rmdir()
