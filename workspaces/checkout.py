"""Makes a copy's files those of a snapshot, and touches only the ones that differ."""

import os
import stat
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import IO

from pitasks.broker.requests import batches
from pitasks.machine.files import remove_path
from pitasks.workspaces import CHUNK, loose
from pitasks.workspaces.git import Git, GitError
from pitasks.workspaces.inventory import RULES, UNKNOWN, File, Folder, stamp_of


class Reader:
    """Reads objects through one git, which starts at the first question."""

    def __init__(self, git: Git, running: ExitStack) -> None:
        self._git, self._running = git, running

    def read(self, name: str) -> bytes:
        return b"".join(chunk for chunks in self.each([name]) for chunk in chunks)

    def each(self, names: Sequence[str]) -> Iterator[Iterator[bytes]]:
        """Read each object to its end before the next."""
        for batch in batches(names, 100):  # These fit a pipe, so asking never blocks.
            questions, answers = self._pipes
            questions.write("".join(f"{name}\n" for name in batch).encode())
            questions.flush()
            for name in batch:
                yield self._chunks(name, answers)

    def _chunks(self, name: str, answers: IO[bytes]) -> Iterator[bytes]:
        if len(heading := answers.readline().split()) != 3:
            raise GitError(f"git has lost the object {name}; launch it again")
        left = int(heading[2])
        while left:
            if not (chunk := answers.read(min(left, CHUNK))):
                raise GitError(f"git can't read the object {name}; launch it again")
            left -= len(chunk)
            yield chunk
        answers.read(1)

    @cached_property
    def _pipes(self) -> tuple[IO[bytes], IO[bytes]]:
        return self._running.enter_context(self._git.conversing("cat-file", "--batch"))


class Checkout:
    """Each step starts from an inventory that is up to date, and keeps it so. None follows a link."""

    def __init__(self, root: bytes, reader: Reader, may_write_at: float) -> None:
        self._root, self._reader, self._may_write_at = root + b"/", reader, may_write_at
        self._written: list[tuple[File, os.stat_result]] = []
        self.has_changed_rules = False

    def write(self, top: Folder, tree: bytes) -> None:
        self._match(top, self._root, tree)
        now = time.time_ns()
        for file, found in self._written:
            file.stamp = stamp_of(found, now)

    def _match(self, folder: Folder, path: bytes, tree: bytes) -> None:
        if folder.tree == tree:
            return
        wanted = dict(loose.tree_entries(self._reader.read(tree.hex()), len(tree))) if tree else {}
        self._remove_unwanted(folder, path, wanted)
        lacking = [name for name, (mode, _) in wanted.items() if mode != loose.FOLDER and name not in folder.files]
        self.has_changed_rules |= RULES in lacking
        for name, chunks in zip(lacking, self._reader.each([wanted[name][1].hex() for name in lacking]), strict=True):
            folder.files[name] = self._write_file(path + name, *wanted[name], chunks)
        for name, (mode, inner_tree) in wanted.items():
            if mode == loose.FOLDER:
                self._match(_folder_in(folder, path, name), path + name + b"/", inner_tree)
        folder.ignored -= wanted.keys()
        folder.apart -= wanted.keys()
        folder.tree, folder.stamp = tree, UNKNOWN

    def _remove_unwanted(self, folder: Folder, path: bytes, wanted: loose.Entries) -> None:
        gone = [name for name, file in folder.files.items() if wanted.get(name) != (loose.git_mode(file.mode), file.id)]
        gone += [RULES] * (bool(wanted) and RULES in folder.ignored)
        self.has_changed_rules |= RULES in gone
        for name in gone:
            os.unlink(path + name)
            folder.files.pop(name, None)
            folder.modes.pop(name, None)
            folder.ignored.discard(name)
        if b"__pycache__/" in folder.ignored:
            _remove_bytecode(path + b"__pycache__/", {name[:-3] for name in gone if name.endswith(b".py")})
        unwanted = [name for name in folder.folders if name not in wanted or wanted[name][0] != loose.FOLDER]
        taken = {name.lower() for name in wanted} if unwanted else ()  # On a Mac, `Docs` is in the way of `docs`.
        for name in unwanted:
            if name.lower() in taken:
                remove_path(path + name)
                del folder.folders[name]
            else:
                self._match(folder.folders[name], path + name + b"/", b"")

    def _write_file(self, path: bytes, mode: int, its_id: bytes, chunks: Iterator[bytes]) -> File:
        if (early := self._may_write_at - time.time()) > 0:
            time.sleep(early)
        remove_path(path)  # something ignored may be in its place
        if mode == loose.LINK:
            os.symlink(b"".join(chunks), path)
        else:
            with open(path, "xb") as file:
                os.fchmod(file.fileno(), mode & 0o777)
                file.writelines(chunks)
        self._written.append((written := File(mode, its_id), os.lstat(path)))
        return written

    def set_folders(self, top: Folder, empty: Collection[bytes], repositories: Collection[bytes]) -> None:
        """Leaves just the `empty` folders without a file, and no named pipe or repository that a task made."""
        for path in empty:
            folder, above = top, self._root
            for name in path.split(b"/")[:-1]:
                folder, above = _folder_in(folder, above, name), above + name + b"/"
        for path, folder in reversed(list(top.walk())):
            for name in folder.apart - ({b".git"} if path in repositories else set()):
                remove_path(self._root + path + name)
                folder.apart.remove(name)
            for name in [name for name, inner in folder.folders.items() if not (inner.tree or inner.ignored)]:
                if not (folder.folders[name].folders or path + name + b"/" in empty):
                    with suppress(OSError):  # One that was ignored until now may hold anything.
                        os.rmdir(self._root + path + name)
                        del folder.folders[name]

    def set_modes(self, top: Folder, modes: Mapping[bytes, dict[bytes, int]]) -> None:
        for path, folder in top.walk():
            if (wanted := modes.get(path, {})) == folder.modes:
                continue
            for name in wanted.keys() | folder.modes.keys():
                if not name:
                    os.chmod(self._root + path, wanted.get(name, 0o755) | 0o700)
                elif name in folder.files and wanted.get(name) != folder.modes.get(name):
                    plain = loose.git_mode(folder.files[name].mode) & 0o777
                    os.chmod(self._root + path + name, wanted.get(name, plain) | 0o400)
            folder.modes = dict(wanted)


def make_folder(path: bytes) -> None:
    """In place of whatever else is there."""
    with suppress(FileNotFoundError):
        if stat.S_ISDIR(os.lstat(path).st_mode):
            return
        os.unlink(path)
    os.mkdir(path)
    os.chmod(path, 0o755)


def _folder_in(folder: Folder, path: bytes, name: bytes) -> Folder:
    if name not in folder.folders:
        make_folder(path + name)
        folder.folders[name], folder.stamp = Folder(), UNKNOWN
        folder.ignored -= {name, name + b"/"}
    return folder.folders[name]


def _remove_bytecode(cache: bytes, modules: Collection[bytes]) -> None:
    """Python would take it for that of a new source with the same size, written within the same second."""
    for name in os.listdir(cache) if modules else ():
        if name.partition(b".")[0] in modules:
            remove_path(cache + name)
