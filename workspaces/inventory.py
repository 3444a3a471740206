"""What a folder holds, as a git tree, at the cost of one stat for each file that has not changed since the last look.

The launcher takes its snapshot this way, and a worker finds what differs in a copy, before a task and after it.
"""

import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from operator import attrgetter
from typing import IO

from msgspec import Struct

from pitasks.records.errors import PitasksError
from pitasks.workspaces import CHUNK, loose
from pitasks.workspaces.ignoring import Scope
from pitasks.workspaces.loose import LooseObjects

RULES = b".gitignore"
UNKNOWN = 0
_signs = attrgetter("st_ctime_ns", "st_mtime_ns", "st_size", "st_ino")
# The permissions that a git tree stands for. A launcher's umask may also let the group write.
_PLAIN_MODES = frozenset({0o644, 0o755})
_LAUNCHERS_MODES = _PLAIN_MODES | {0o664, 0o775}


def stamp_of(found: os.stat_result, now_ns: int) -> int:
    """A number that any later change alters. One within the same tick of the disk's clock would not, so: UNKNOWN."""
    tick_ns = 20_000_000 if found.st_ctime_ns % 10_000_000 else 2_000_000_000
    return hash(_signs(found)) if found.st_ctime_ns < now_ns - tick_ns else UNKNOWN


class File(Struct, array_like=True, gc=False):
    mode: int = 0
    id: bytes = b""
    stamp: int = UNKNOWN


class Folder(Struct, array_like=True):
    stamp: int = UNKNOWN
    files: dict[bytes, File] = {}
    folders: "dict[bytes, Folder]" = {}
    ignored: set[bytes] = set()  # a folder's name ends in a slash
    apart: set[bytes] = set()  # `.git`, and what git can't hold, such as a named pipe
    rules: bytes | None = None  # its .gitignore
    modes: dict[bytes, int] = {}  # permissions that a tree doesn't tell. The folder's own are under the empty name
    tree: bytes = b""  # its id, unless there is no file below it

    def walk(self, path: bytes = b"") -> "Iterator[tuple[bytes, Folder]]":
        """A folder's path ends in a slash, and the root's is empty."""
        left = [(path, self)]
        for path, folder in left:
            yield path, folder
            left += [(b"%s%s/" % (path, name), inner) for name, inner in folder.folders.items()]

    def all_files(self) -> dict[bytes, File]:
        return {path + name: file for path, folder in self.walk() for name, file in folder.files.items()}


class Scan:
    """Brings an inventory up to date: `look` finds the files that may have changed, and `read` takes them in.

    `scope_at` gives the rules that begin at a folder, if any do. In a copy, what is listed already stays listed
    whatever the rules become, and a permission that is in the way is changed.
    """

    def __init__(self, root: bytes, scope_at: Callable[[bytes, Folder], Scope | None], *, is_copy: bool) -> None:
        self._root, self._scope_at, self._is_copy = root + b"/", scope_at, is_copy
        self._usual = _PLAIN_MODES if is_copy else _LAUNCHERS_MODES
        self._began = time.time_ns()
        self._changed: list[Folder] = []  # each comes after those below it
        self.unread: dict[bytes, tuple[Folder, bytes]] = {}

    @property
    def has_found_nothing(self) -> bool:
        return not self._changed

    def look(self, top: Folder) -> None:
        self._visit(top, b"", None, has_new_rules=False)

    def read(self, objects: LooseObjects) -> None:
        for path, (folder, name) in self.unread.items():
            try:
                self._read(self._root + path, folder.files[name], objects)
            except FileNotFoundError:
                del folder.files[name]
                folder.stamp = UNKNOWN
        for folder in self._changed:
            self._seal(folder, objects)

    def _visit(self, folder: Folder, path: bytes, scope: Scope | None, has_new_rules: bool) -> bool:
        """Returns whether anything in it, or below, may have changed."""
        try:
            handle = self._open(self._root + path[:-1], os.O_DIRECTORY, 0o700)
        except (FileNotFoundError, PermissionError):  # Git, too, passes over a folder that it may not read.
            folder.stamp, folder.files, folder.folders = UNKNOWN, {}, {}
            self._changed.append(folder)
            return True
        try:
            found = os.fstat(handle)
            is_listed = hash(_signs(found)) == folder.stamp
            kinds = None if is_listed else self._names(handle)
            if kinds is not None:
                self._note_folder(folder, found)
                has_new_rules |= (b".git" in folder.apart) != (has_git := bool(kinds.keys() & {b".git", b".git/"}))
                folder.apart = {b".git"} if has_git else set()
            if kinds is not None or folder.rules is not None:
                rules = read_regular(RULES, handle)
                has_new_rules |= rules != folder.rules
                folder.rules = rules
            if own := self._scope_at(path, folder):
                scope, has_new_rules = own, has_new_rules or own.has_changed
            if has_changed := has_new_rules or not is_listed:
                assert scope
                self._list(folder, path, kinds or self._names(handle), scope, has_new_rules)
            for name in _stale(folder.files, handle):
                self.unread[path + name], has_changed = (folder, name), True
        finally:
            os.close(handle)
        for name, inner in folder.folders.items():
            has_changed |= self._visit(inner, b"%s%s/" % (path, name), scope, has_new_rules)
        if has_changed:
            self._changed.append(folder)
        return has_changed

    def _note_folder(self, folder: Folder, found: os.stat_result) -> None:
        mode = found.st_mode & 0o777
        folder.stamp, folder.modes = stamp_of(found, self._began), {} if mode in self._usual else {b"": mode}

    def _names(self, handle: int) -> dict[bytes, bool]:
        """For each, whether git can hold it."""
        names = {}
        with os.scandir(handle) as entries:
            for entry in entries:
                is_folder = entry.is_dir(follow_symlinks=False)
                can_hold = is_folder or entry.is_file(follow_symlinks=False) or entry.is_symlink()
                names[os.fsencode(entry.name) + b"/" * is_folder] = can_hold
        for name in (RULES, b".gitattributes") if self._is_copy else ():
            if not names.get(name, True):  # Git would wait on a named pipe for ever.
                os.unlink(name, dir_fd=handle)
                del names[name]
        return names

    def _list(self, folder: Folder, path: bytes, kinds: dict[bytes, bool], scope: Scope, has_new_rules: bool) -> None:
        gits = {name for name in kinds if name.lower() in (b".git", b".git/")}
        names = kinds.keys() - gits
        listed = folder.files.keys() | {name + b"/" for name in folder.folders}
        settled = (listed if self._is_copy else set()) if has_new_rules else listed | folder.ignored
        folder.ignored &= names & settled
        if new := names - settled:
            folder.ignored |= scope.passed_over(path, sorted(new))
        if names - folder.ignored:  # Or rules that hide themselves would differ unseen between the two sides.
            folder.ignored.discard(RULES)
        names -= folder.ignored
        folder.apart = {name.rstrip(b"/") for name in gits} | {name for name in names if not kinds[name]}
        ordered = sorted(names)  # so that the same files always make the same layout
        folder.folders = {n[:-1]: folder.folders.get(n[:-1]) or Folder() for n in ordered if n.endswith(b"/")}
        folder.files = {n: folder.files.get(n) or File() for n in ordered if kinds[n] and not n.endswith(b"/")}

    def _open(self, path: bytes, flags: int, needed: int) -> int:
        flags |= os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        if self._is_copy and (mode := os.lstat(path).st_mode) & needed != needed:
            os.chmod(path, mode | needed)
        return os.open(path, flags)

    def _read(self, path: bytes, file: File, objects: LooseObjects) -> None:
        now, found = time.time_ns(), os.lstat(path)
        if stat.S_ISLNK(found.st_mode):
            file.id = objects.add(b"blob", os.readlink(path))
        else:
            with open(self._open(path, 0, 0o400), "rb", buffering=0) as source:
                found = os.fstat(source.fileno())
                its_id = objects.id_of(b"blob", found.st_size, _chunks(source, found.st_size, path))
                if its_id != file.id and objects.lacks(its_id):
                    its_id = objects.write(b"blob", found.st_size, _chunks(source, found.st_size, path))
                file.id = its_id
        file.mode, file.stamp = found.st_mode, stamp_of(found, now)

    def _seal(self, folder: Folder, objects: LooseObjects) -> None:
        entries = {name: (loose.git_mode(file.mode), file.id) for name, file in folder.files.items()}
        entries |= {name: (loose.FOLDER, inner.tree) for name, inner in folder.folders.items() if inner.tree}
        objects.present.add(folder.tree)
        folder.tree = objects.add(b"tree", loose.tree_content(entries)) if entries else b""
        own = {b"": folder.modes[b""]} if b"" in folder.modes else {}
        modes = ((name, file.mode & 0o777) for name, file in folder.files.items() if stat.S_ISREG(file.mode))
        folder.modes = own | {name: mode for name, mode in modes if mode not in self._usual}


def read_regular(path: bytes, within: int | None = None) -> bytes | None:
    """None unless it is a plain file. A task may have left a link or a named pipe in its place."""
    with suppress(OSError), open(os.open(path, os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=within), "rb", 0) as file:
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            return file.read()
    return None


def _stale(files: dict[bytes, File], handle: int) -> list[bytes]:
    lstat = os.lstat
    try:
        return [name for name, file in files.items() if hash(_signs(lstat(name, dir_fd=handle))) != file.stamp]
    except FileNotFoundError:  # It went just now, which reading will find.
        return list(files)


def _chunks(source: IO[bytes], size: int, path: bytes) -> Iterator[bytes]:
    """Just `size` bytes, even of a file that is growing."""
    source.seek(0)
    while size:
        if not (chunk := source.read(min(size, CHUNK))):
            raise PitasksError(f"{os.fsdecode(path)!r} changed while it was being read; try again")
        size -= len(chunk)
        yield chunk
