"""The files of one copy: making them a snapshot's before a task, and finding what the task changed."""

import os
from collections.abc import Collection
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from pitasks.machine.files import read_or_empty, remove_path, write_atomically
from pitasks.workspaces import format1, format_of, layout, verbatim
from pitasks.workspaces.checkout import Checkout, Reader, make_folder
from pitasks.workspaces.dot_git import DotGit
from pitasks.workspaces.git import Git
from pitasks.workspaces.ignoring import USUAL_IGNORES, Patterns, Scope, with_folders
from pitasks.workspaces.inventory import Folder, Scan
from pitasks.workspaces.layout import Layout
from pitasks.workspaces.loose import LooseObjects
from pitasks.workspaces.snapshot import Snapshot


class Start(Struct, forbid_unknown_fields=True):
    """What a copy held when its latest task started."""

    top: Folder = msgspec.field(default_factory=Folder)
    files: str = ""
    layout: Layout = Layout()
    layout_id: str | None = None


class _CopysScope(Scope):
    forced: Collection[bytes] = ()

    def tracked(self) -> Collection[bytes]:
        return self.forced


class Contents:
    def __init__(self, folder: Path, path: Path) -> None:
        """`folder` is the copy's, and `path` has its files."""
        self._folder, self._path, self._has_looked = folder, path, False
        self._repository, self._noted = folder / "verbatim", folder / "inventory"
        self.git = Git(folder).using(GIT_DIR=self._repository)
        self.start = Start()
        with suppress(msgspec.DecodeError):  # there is none, or another version wrote it
            self.start = msgspec.msgpack.decode(read_or_empty(self._noted), type=Start)

    @property
    def is_whole(self) -> bool:
        return bool(self.start.files)

    def dot_gits(self) -> dict[bytes, DotGit]:
        return {
            path: DotGit(self._path / os.fsdecode(path), repository, self.git, self._folder / "repositories")
            for path, repository in self.start.layout.repositories.items()
        }

    def look(self) -> None:
        """The first step of `check_out`, which needs no snapshot."""
        if self.is_whole:
            self._scan(LooseObjects(format_of(self.start.files), None))
            self._has_looked = True

    def check_out(self, snapshot: Snapshot, objects: Path, may_write_at: float, *, is_local: bool) -> None:
        start, earlier = self.start, self.start.layout
        self._noted.unlink(missing_ok=True)  # A copy that is half written reads as neither changed nor warm.
        verbatim.make_repository(self._repository, snapshot.object_format)
        (self._repository / "objects/info/alternates").write_bytes(bytes(objects))
        make_folder(bytes(self._path))
        with ExitStack() as running:
            reader = Reader(self.git, running)
            if not snapshot.layout:
                start.layout = format1.layout_of(snapshot, self.git)
            elif snapshot.layout != start.layout_id:
                start.layout = msgspec.msgpack.decode(reader.read(f"{snapshot.layout}:{layout.BLOB}"), type=Layout)
            checkout = self._write_files(snapshot, reader, may_write_at, _rules(earlier) != _rules(start.layout))
        repositories = start.layout.repositories
        checkout.set_folders(start.top, {*start.layout.empty_folders, *repositories}, repositories)
        checkout.set_modes(start.top, start.layout.modes)
        for path, dot_git in self.dot_gits().items():
            left_out = b"" if path else start.layout.leave_out
            dot_git.restore(earlier.repositories.get(path), snapshot.object_format, objects, left_out, is_local)
        for path, folder in start.top.walk():
            folder.apart = {b".git"} if path in repositories else set()
        start.files, start.layout_id = snapshot.files, snapshot.layout
        self._save()

    def _write_files(self, snapshot: Snapshot, reader: Reader, may_write_at: float, has_new_rules: bool) -> Checkout:
        while True:
            if has_new_rules or not self._has_looked:
                self._scan(LooseObjects(snapshot.object_format, None), has_new_rules=has_new_rules)
            checkout = Checkout(bytes(self._path), reader, may_write_at)
            checkout.write(self.start.top, bytes.fromhex(snapshot.files))
            if not (self.is_whole and checkout.has_changed_rules):  # Otherwise the old rules may have hidden something.
                return checkout
            has_new_rules = True

    def now(self) -> str:
        """The tree of the files as they stand, whatever the task did with git. `git` then has its objects."""
        written = LooseObjects(format_of(self.start.files), f"{self._repository}/objects")
        if self._path.is_symlink() or not self._path.is_dir():
            return self.start.files
        self._scan(written)
        forced = {path: dot_git.added_though_ignored() for path, dot_git in self.dot_gits().items()}
        if any(forced.values()):
            self._scan(written, forced={path: with_folders(names) for path, names in forced.items()})
        return (self.start.top.tree or written.add(b"tree", b"")).hex()

    def ignored(self) -> set[bytes]:
        """The topmost ignored paths, at the last look."""
        return {path + name for path, folder in self.start.top.walk() for name in folder.ignored}

    def start_from_here(self) -> None:
        self.start.files = self.now()
        self._save()

    def forget_changes(self) -> None:
        for name in os.listdir(self._repository / "objects"):
            if name not in ("info", "pack"):
                remove_path(self._repository / "objects" / name)

    def _scan(
        self, objects: LooseObjects, *, has_new_rules: bool = False, forced: dict[bytes, set[bytes]] | None = None
    ) -> None:
        root, wanted = bytes(self._path), self.start.layout

        def scope_at(path: bytes, folder: Folder) -> Scope | None:
            if not (repository := wanted.repositories.get(path)) and path:
                return None
            ignores = repository.info["exclude"] if repository else USUAL_IGNORES
            scope = _CopysScope(path, Patterns(self.git, running, ignores, root + b"/" + path), left_out)
            scope.forced = (forced or {}).get(path, ())
            scope.has_changed = has_new_rules or bool(scope.forced)
            return scope

        scan = Scan(root, scope_at, is_copy=True)
        with ExitStack() as running:
            left_out = Patterns(self.git, running, wanted.leave_out, None)
            scan.look(self.start.top)
        scan.read(objects)

    def _save(self) -> None:
        write_atomically(self._noted, msgspec.msgpack.encode(self.start))


def _rules(wanted: Layout) -> object:
    return wanted.leave_out, {path: repository.info["exclude"] for path, repository in wanted.repositories.items()}
