"""Takes a project's snapshot. It writes nothing in the project, and runs no git unless git's own files have changed."""

import os
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path

import msgspec
from msgspec import Struct

from pitasks.machine import settings
from pitasks.machine.files import read_or_empty, write_atomically
from pitasks.records.errors import PitasksError
from pitasks.workspaces import objects
from pitasks.workspaces.git import GitError
from pitasks.workspaces.ignoring import USUAL_IGNORES, Patterns, Scope
from pitasks.workspaces.inventory import Folder, Scan
from pitasks.workspaces.layout import Layout
from pitasks.workspaces.loose import LooseObjects
from pitasks.workspaces.objects import ObjectStore
from pitasks.workspaces.project import Project, has_repository, tidy_projects
from pitasks.workspaces.repositories import Reading, UsersRepository
from pitasks.workspaces.setup.left_behind import might_matter
from pitasks.workspaces.snapshot import Snapshot

_MOST_SKIPPED = 50


class _Memory(Struct, forbid_unknown_fields=True):
    """What the last snapshot found."""

    top: Folder = msgspec.field(default_factory=Folder)
    readings: dict[bytes, Reading] = {}
    layout: Layout = Layout()
    snapshot: Snapshot | None = None


def take(folder: Path, *, travels: bool, leave_out: Sequence[str] = ()) -> Snapshot:
    """Of the project around `folder`. One that `travels` must fit the transfer limit.

    `leave_out` has gitignore patterns, which hold for tracked files too.
    """
    project = Project.around(folder)
    project.check()
    patterns = _with_own_files(project, leave_out)
    try:
        taken = _Taking(project, _recall(project), patterns).take(travels, trusts_git=True)
        # `git gc` has dropped an object that was to be borrowed.
        taken = taken or _Taking(project, _Memory(), patterns).take(travels, trusts_git=False)
    except OSError as error:
        name = os.fsdecode(error.filename or project.root)
        raise PitasksError(f"can't copy {name!r} for the workspace: {error.strerror}") from None
    if not taken:
        raise GitError(f"the repository in {str(project.root)!r} lacks some of its objects; try `git fsck`")
    return msgspec.structs.replace(taken, prefix=os.fsencode(project.prefix))


def exposed(project: Project, leave_out: Sequence[str], is_hidden: Callable[[str], bool]) -> list[str]:
    """The hidden paths that a snapshot would put into git. What is staged as it stands is there already."""
    project.check()
    return _Taking(project, _recall(project), _with_own_files(project, leave_out)).exposed(is_hidden)


def _with_own_files(project: Project, patterns: Sequence[str]) -> bytes:
    """The state folder may be inside the project. It has keys, and the snapshots themselves."""
    state = settings.state_dir().resolve()
    if project.root in state.parents:
        patterns = [*patterns, "/" + re.sub(r"([^\w/])", r"\\\1", str(state.relative_to(project.root)))]
    return os.fsencode("\n".join(patterns))


def as_it_stands(project: Project, leave_out: Sequence[str]) -> Folder:
    """What a snapshot would hold. Nothing is written."""
    return _Taking(project, _recall(project), os.fsencode("\n".join(leave_out))).as_it_stands()


def _recall(project: Project) -> _Memory:
    with suppress(msgspec.DecodeError):  # there is none, or another version wrote it
        memory = msgspec.msgpack.decode(read_or_empty(project.memory), type=_Memory)
        if memory.snapshot and memory.snapshot.launchers_store.holds(memory.snapshot.trees):
            return memory
    return _Memory()


class _UsersScope(Scope):
    def __init__(self, path: bytes, ignores: Patterns, left_out: Patterns, repository: UsersRepository) -> None:
        super().__init__(path, ignores, left_out)
        self._repository = repository

    def tracked(self) -> Collection[bytes]:
        return self._repository.tracked


class _Taking:
    def __init__(self, project: Project, memory: _Memory, leave_out: bytes) -> None:
        reading = memory.readings.get(b"")
        if memory.snapshot and (reading.still_holds if reading else not project.is_repository):
            self._store = memory.snapshot.launchers_store
        else:
            self._store = project.open_store()
        is_same_store = memory.snapshot and memory.snapshot.launchers_store.path == self._store.path
        self._memory = memory if is_same_store and memory.layout.leave_out == leave_out else _Memory()
        self._project, self._root, self._leave_out = project, bytes(project.root), leave_out
        self._running = ExitStack()
        self._left_out = Patterns(self._store.git, self._running, leave_out, None)
        self._readings: dict[bytes, Reading] = {}
        self._unread: dict[bytes, tuple[UsersRepository, Folder]] = {}

    def take(self, travels: bool, *, trusts_git: bool) -> Snapshot | None:
        memory, store = self._memory, self._store
        scan = Scan(self._root, self._scope_at, is_copy=False)
        with self._running:
            scan.look(memory.top)
        if memory.snapshot and scan.has_found_nothing and not self._unread:
            store.use(memory.snapshot.trees)
            return memory.snapshot
        if travels or not self._project.is_repository:
            self._refuse_oversize(scan.unread)
        written = LooseObjects(store.object_format, f"{store.path}/objects")
        if self._unread:
            store.borrow(repository.objects for repository, _ in self._unread.values())
        for repository, _ in self._unread.values() if trusts_git else ():
            written.present.update(repository.blobs())
        scan.read(written)
        for path, (repository, folder) in self._unread.items():
            self._readings[path] = repository.read(store.git, folder.all_files(), memory.readings.get(path))
        taken = self._describe(written)
        if self._unread and not objects.is_complete(store.git, taken.trees):
            return None
        store.use(taken.trees)
        memory.readings, memory.snapshot = self._readings, taken
        write_atomically(self._project.memory, msgspec.msgpack.encode(memory))
        if self._unread:  # now and then, for a machine that has no worker
            tidy_projects()
        return taken

    def as_it_stands(self) -> Folder:
        scan = Scan(self._root, self._scope_at, is_copy=False)
        with self._running:
            scan.look(self._memory.top)
        scan.read(LooseObjects(self._store.object_format, None))
        return self._memory.top

    def exposed(self, is_hidden: Callable[[str], bool]) -> list[str]:
        scan, root = Scan(self._root, self._scope_at, is_copy=False), self._project.root
        with self._running:
            scan.look(self._memory.top)
        inner = {path: UsersRepository(root / os.fsdecode(path)) for path in (*self._readings, *self._unread)}
        # A task may have planted a `.git` that leads to a repository which it can't read.
        found = [path + b".git" for path, one in inner.items() if path and any(map(is_hidden, one.object_folders()))]
        files = self._memory.top.all_files()
        if hidden := {path for path in files if is_hidden(f"{root}/{os.fsdecode(path)}")}:
            scan.unread = {path: place for path, place in scan.unread.items() if path in hidden}
            scan.read(LooseObjects(self._store.object_format, None))
            staged = {blob for repository in inner.values() for blob in repository.blobs()}
            found += [path for path in hidden if files[path].id not in staged]
        return sorted(map(os.fsdecode, found))

    def _describe(self, written: LooseObjects) -> Snapshot:
        memory, folders = self._memory, list(self._memory.top.walk())
        layout = Layout(
            repositories={path: reading.repository for path, reading in self._readings.items()},
            modes={path: folder.modes for path, folder in folders if folder.modes},
            # One that ignores all of its own files, as a virtualenv does, is not the project's.
            empty_folders=tuple(sorted(path for path, one in folders if not one.tree and one.rules is None)),
            leave_out=self._leave_out,
        )
        is_same, memory.layout = layout == memory.layout, layout
        skipped = (path + name for path, folder in folders for name in sorted(folder.ignored))
        return Snapshot(
            root=self._root,
            prefix=b".",
            files=(memory.top.tree or written.add(b"tree", b"")).hex(),
            layout=memory.snapshot.layout if memory.snapshot and is_same else layout.store(written),
            head=layout.repositories[b""].head if b"" in layout.repositories else None,
            store=bytes(self._store.path.parent),
            skipped=tuple(islice(filter(might_matter, skipped), _MOST_SKIPPED)),
            exact=True,
        )

    def _scope_at(self, path: bytes, folder: Folder) -> Scope | None:
        root = self._root + b"/" + path
        if not (b".git" in folder.apart and has_repository(root)):
            return None if path else Scope(path, self._patterns(USUAL_IGNORES, root), self._left_out)
        repository, reading = UsersRepository(Path(os.fsdecode(root))), self._memory.readings.get(path)
        if reading and reading.still_holds:
            self._readings[path], ignores, has_changed = reading, reading.repository.info["exclude"], False
        elif path and not _can_join(repository, self._store):
            return None
        else:
            self._unread[path], ignores = (repository, folder), repository.info["exclude"]
            has_changed = not reading or reading.rules != repository.rules
        scope = _UsersScope(path, self._patterns(ignores, root), self._left_out, repository)
        scope.has_changed = has_changed
        return scope

    def _patterns(self, ignores: bytes, folder: bytes) -> Patterns:
        return Patterns(self._store.git, self._running, ignores, folder)

    def _refuse_oversize(self, unread: Collection[bytes]) -> None:
        """Before any is read. What git tracks is counted later, as it is packed."""
        tracked = {path + name for path, (repository, _) in self._unread.items() for name in repository.tracked}
        sizes = {}
        for path in unread:
            with suppress(FileNotFoundError):
                sizes[os.fsdecode(path)] = 0 if path in tracked else os.lstat(self._root + b"/" + path).st_size
        objects.refuse_oversize(sizes)


def _can_join(repository: UsersRepository, store: ObjectStore) -> bool:
    """A repository inside the project that can't is copied as plain files."""
    try:
        return repository.objects.is_dir() and repository.object_format == store.object_format
    except GitError:
        return False
