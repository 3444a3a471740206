"""Ignored files that a task needs, such as `.env`. They never enter git, but are laid over the copy."""

import io
import os
import stat
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

from pitasks.machine.files import read_project_file
from pitasks.records.errors import BadInput, PitasksError
from pitasks.workspaces import CHUNK
from pitasks.workspaces.git import Git, GitError, nul_separated, one_a_line, scratch_folder
from pitasks.workspaces.project import Project
from pitasks.workspaces.setup import laying
from pitasks.workspaces.setup.plan import Includes

if TYPE_CHECKING:  # It is slow to import, and most launches include nothing.
    import tarfile

LIST_FILE = ".worktreeinclude"


def listed_patterns(root: Path) -> list[str]:
    try:
        text = (read_project_file(root / LIST_FILE) or b"").decode("utf-8-sig")
        if "\0" in text:
            raise UnicodeError
    except (OSError, ValueError) as error:
        cause = "it is not in UTF-8; save it as that" if isinstance(error, UnicodeError) else error
        raise BadInput(f"can't use {root / LIST_FILE}: {getattr(error, 'strerror', None) or cause}") from None
    return text.splitlines()


def matching(project: Project, patterns: Sequence[str], skipped: Sequence[str]) -> list[str]:
    """The files that match, and that git doesn't track. The folders `skipped` are not entered."""
    with scratch_folder() as scratch:
        Path(scratch, "patterns").write_bytes(one_a_line(patterns))
        but = [f":(exclude,literal){folder}" for folder in skipped]
        found = _git(project).names("ls-files", "-zoi", f"--exclude-from={scratch}/patterns", "--", ".", *but)
    return [name for name in found if not name.endswith("/")]


def ignored(project: Project, names: Sequence[str]) -> list[str]:
    """The rest are in the copy anyway, and in its patch."""
    if names:
        with suppress(GitError):  # It fails if there is none.
            asked = nul_separated(f"./{name}" for name in names)  # or a colon would begin a pathspec's magic
            answer = _git(project).run("check-ignore", "-z", "--stdin", "--no-index", stdin=asked)
            return [name.removeprefix("./") for name in os.fsdecode(answer).split("\0")[:-1]]
    return []


def _git(project: Project) -> Git:
    return Git(project.root) if project.is_repository else project.git.using(GIT_INDEX_FILE=project.root / ".git/none")


def describe(names: Iterable[str], *, follows_links: bool) -> Includes:
    return Includes(zlib.compress(nul_separated(names)), follows_links)


def names_of(includes: Includes) -> list[str]:
    return os.fsdecode(zlib.decompress(includes.names)).split("\0")[:-1]


def archive(root: Path, includes: Includes, into: IO[bytes]) -> None:
    """A link to a file stands for that file, if links may be followed. It often leads out of the project."""
    import tarfile

    with tarfile.open(fileobj=into, mode="w:gz", compresslevel=1) as tar:
        for entry, content in _read(root, includes):
            tar.addfile(entry, content)


def lay_archive(source: IO[bytes], includes: Includes, root: Path) -> None:
    import tarfile

    names = set(names_of(includes))
    with tarfile.open(fileobj=source, mode="r|gz") as tar:
        for entry in tar:
            if entry.name in names:
                _lay(root, entry, tar.extractfile(entry) if entry.isfile() else None)


def lay_from(original: Path, includes: Includes, root: Path) -> None:
    for entry, content in _read(original, includes):
        _lay(root, entry, content)


def take_away(includes: Includes, root: Path) -> None:
    for name in names_of(includes):
        laying.remove(root, name)


def _read(root: Path, includes: Includes) -> "Iterator[tuple[tarfile.TarInfo, io.BufferedReader | None]]":
    import tarfile

    for name in names_of(includes):
        path, entry = root / name, tarfile.TarInfo(name)
        try:
            if path.is_symlink() and not (includes.follows_links and path.is_file()):
                entry.type, entry.linkname = tarfile.SYMTYPE, os.readlink(path)
                yield entry, None
                continue
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as content:
                found = os.fstat(content.fileno())
                is_in_place = path.resolve() == path and os.path.samestat(found, path.lstat())
                if not (stat.S_ISREG(found.st_mode) and (includes.follows_links or is_in_place)):
                    raise PitasksError(f"can't include {name!r}: it is no longer a plain file of the project")
                entry.size, entry.mode, entry.mtime = found.st_size, found.st_mode & 0o777, found.st_mtime
                yield entry, content
        except OSError as error:
            raise PitasksError(f"can't include {name!r}: {error.strerror or error}") from None


def _lay(root: Path, entry: "tarfile.TarInfo", content: IO[bytes] | None) -> None:
    path = laying.make_way(root, entry.name)
    if content is None:
        return path.symlink_to(entry.linkname)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.writelines(iter(lambda: content.read(CHUNK), b""))
    path.chmod(entry.mode & 0o777)
    os.utime(path, (entry.mtime, entry.mtime))  # or make would take it for changed in every run
