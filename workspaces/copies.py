"""The checked-out copies that tasks run in.

Each has a folder named after its task, or a link to one where its own path would not do:

    record.json   what it is a copy of
    lock          held for as long as someone works on it
    first-index   git's index of the files as they were checked out
    index         the same, until it takes in the task's changes; written last, so it marks a whole copy
    git/          its repository, where it is not a worktree of the original
    verbatim/     a repository through which its files are written and read unconverted
    tree/<name>/  the files
"""

import fcntl
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import IO

import msgspec

from pitasks.machine.files import write_atomically
from pitasks.machine.identity import digest
from pitasks.records.errors import PitasksError
from pitasks.workspaces import places, spares, verbatim
from pitasks.workspaces.diffs import Difference
from pitasks.workspaces.git import Git, GitError, nul_separated
from pitasks.workspaces.objects import ObjectStore
from pitasks.workspaces.snapshot import Snapshot

# A file watcher would be started for the copy, and its answers trusted over the files' own times.
_UNWATCHED = {"GIT_CONFIG_PARAMETERS": "'core.fsmonitor='"}


class CopyRecord(msgspec.Struct, frozen=True):
    snapshot: Snapshot
    worktree: bool
    name: str = ""  # of the folder with the files. In format 1 it was the original's


class Copy:
    def __init__(self, folder: Path) -> None:
        self._listed = folder
        self.folder = folder.resolve()
        self.task_id = folder.name
        self._pin = f"refs/pitasks/{self.task_id}"
        self._lock: IO[str] | None = None
        self.is_warm = False  # whether an earlier task ran in it

    @classmethod
    def all(cls) -> Iterator["Copy"]:
        for record in sorted(places.copies_folder().glob("*/record.json")):
            with suppress(FileNotFoundError):  # its task has just ended
                copy = cls(record.parent)
                _ = copy.record
                yield copy

    @classmethod
    def around(cls, path: Path) -> "Copy | None":
        for folder in (path, *path.parents):
            is_named_so = folder.name == "tree" and folder.parent.parent.name == "copies"
            if is_named_so and folder.parents[2] in places.candidates() and cls(folder.parent).is_recorded:
                return cls(folder.parent)
        return None

    @property
    def objects(self) -> Path:
        """The folder that has the snapshot's objects."""
        return Path(os.fsdecode((self.folder / "verbatim/objects/info/alternates").read_bytes())).resolve()

    def repository_parts(self) -> tuple[list[Path], list[Path]]:
        """What a commit in the copy writes outside its files, and the settings among that. Ask before the task runs."""
        own = (
            self.path / os.fsdecode((self.path / ".git").read_bytes()).removeprefix("gitdir: ").rstrip("\n")
        ).resolve()
        if self.record.worktree:
            return [own, self.objects], [self.path / ".git", own / "commondir", own / "gitdir", self.objects / "info"]
        return [own], [self.path / ".git", own / "config", own / "hooks"]

    @property
    def is_recorded(self) -> bool:
        return (self.folder / "record.json").exists()

    @cached_property
    def record(self) -> CopyRecord:
        return msgspec.json.decode((self.folder / "record.json").read_bytes(), type=CopyRecord)

    @property
    def path(self) -> Path:
        return self.folder / "tree" / (self.record.name or self.record.snapshot.origin.folder.name or "root")

    @property
    def private(self) -> Path:
        """A folder outside the files, which lasts as long as they do. No sandboxed task can write to it."""
        (self.folder / "private").mkdir(exist_ok=True)
        return self.folder / "private"

    def remove_afterwards(self, names: Iterable[str]) -> None:
        """No later task finds these paths, however this one ends. Call it before laying a file over the tree."""
        with (self.folder / "laid").open("ab") as laid:
            laid.write(nul_separated(names))

    @property
    def _spare(self) -> Path:
        return self.folder.parent.with_name("spares") / digest(self.record.snapshot.root, "verbatim")

    def lock(self) -> bool:
        """Take the copy, unless a live process has it. The lock ends with its holder."""
        try:
            self._lock = (self.folder / "lock").open("r+")
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            (self.folder / "lock").stat()  # its last holder may have removed the copy
        except (BlockingIOError, FileNotFoundError):
            self.unlock()
        return self._lock is not None

    def unlock(self) -> None:
        if self._lock:
            self._lock.close()
            self._lock = None

    def claim(self, snapshot: Snapshot, *, worktree: bool, within: Path | None = None) -> None:
        """Make the copy's folder, and lock it."""
        if within and within.resolve() != self.folder.parent:
            self.folder = within / self.task_id
            self._listed.symlink_to(self.folder)
        self.folder.mkdir(mode=0o700, parents=True)
        (self.folder / "lock").touch()
        self.lock()
        record = CopyRecord(snapshot, worktree, places.plain_name(snapshot.origin.folder.name))
        write_atomically(self.folder / "record.json", msgspec.json.encode(record))

    def check_out(self, store: ObjectStore | None) -> Path:
        """Write the files, from the store unless this is a worktree. Returns the task's directory."""
        snapshot = self.record.snapshot
        objects = self._borrow(snapshot, store) if store else self._link(snapshot)
        if snapshot.exact:
            verbatim.make_repository(self.folder / "verbatim", snapshot.object_format, objects, snapshot.ignores)
        self._write_files(snapshot)
        directory = self.path / os.fsdecode(snapshot.prefix)
        directory.mkdir(parents=True, exist_ok=True)  # git keeps no empty or ignored folder
        return directory

    def difference(self) -> Difference | None:
        """What changed in the files, whatever the task did to its index or branches. None if it never had any."""
        if not (self.folder / "index").exists() or not self.path.exists():
            return None
        git = self._outside_git("index")
        (self.folder / "index.lock").unlink(missing_ok=True)  # left by a git that died with its worker
        _dissolve_nested_repositories(git)
        git.run("add", "--all")
        if forced := self._added_though_ignored():
            git.run("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=nul_separated(forced))
        return Difference(git, self.record.snapshot.files, git.line("write-tree"))

    def remove(self) -> None:
        (self.folder / "index").unlink(missing_ok=True)  # first, or a half-removed copy would read as deletions
        with suppress(OSError, PitasksError):  # a spare only saves time
            if self.record.snapshot.exact:
                files = set(self._outside_git("first-index").names("ls-files", "-z"))
                spares.keep(self._spare, self.path, self.folder / "first-index", files)
        spares.remove_folder(self.folder / "tree")
        with suppress(FileNotFoundError, PitasksError):  # the original may be gone, or never have been linked
            if self.record.worktree:
                origin = self.record.snapshot.origin
                origin.run("update-ref", "-d", self._pin)
                origin.run("worktree", "remove", "--force", "--force", self.path)
        spares.remove_folder(self.folder)
        self._listed.unlink(missing_ok=True)
        self.unlock()

    def _link(self, snapshot: Snapshot) -> Path:
        """Returns the folder that has the snapshot's objects, as `_borrow` does."""
        origin = snapshot.origin
        origin.run("update-ref", self._pin, snapshot.files)  # or `git gc` could take what the patch starts from
        origin.run("worktree", "add", "--detach", "--no-checkout", self.path, snapshot.head or _first_commit(origin))
        objects = origin.folder / origin.line("rev-parse", "--git-path", "objects")
        if any(objects.glob("pack/*.promisor")):
            _fetch_missing(origin, snapshot.files)
        return objects

    def _borrow(self, snapshot: Snapshot, store: ObjectStore) -> Path:
        repository = self.folder / "git"
        Git(self.folder).init(snapshot.object_format, f"--separate-git-dir={repository}", self.path)
        verbatim.borrow(repository, store.path / "objects", snapshot.ignores)
        git = Git(self.path)
        settings = {"core.autocrlf": b"false", **snapshot.identity}
        for name, value in settings.items():
            git.run("config", name, os.fsdecode(value))
        if snapshot.head_object:
            head = git.line("hash-object", "-w", "--literally", "-t", "commit", "--stdin", stdin=snapshot.head_object)
            (repository / "shallow").write_text(f"{head}\n")
            git.run("update-ref", "--no-deref", "HEAD", head)
        return store.path / "objects"

    def _write_files(self, snapshot: Snapshot) -> None:
        if snapshot.exact:
            self._start_from_spare()
        self._outside_git("first-index").run("read-tree", "--reset", "-u", snapshot.files)
        git = Git(self.path).using(**_UNWATCHED)
        shutil.copy2(self.folder / "first-index", self.path / git.line("rev-parse", "--git-path", "index"))
        if snapshot.staged != snapshot.files:
            git.run("read-tree", "--reset", snapshot.staged)  # so that `git status` reads as it does at the origin
        shutil.copy2(self.folder / "first-index", self.folder / "index.new")
        (self.folder / "index.new").rename(self.folder / "index")

    def _start_from_spare(self) -> None:
        try:
            taken = self._spare.rename(self.folder / "taken")
        except FileNotFoundError:  # there is none
            return
        (self.path / ".git").rename(taken / "tree" / ".git")
        (taken / "tree").replace(self.path)
        (taken / "index").rename(self.folder / "first-index")

    def _outside_git(self, index: str | Path) -> Git:
        """Git for the copy, found without the copy's own `.git`, which the task may have removed."""
        if self.record.snapshot.exact:
            repository = self.folder / "verbatim"
        elif self.record.worktree:
            repository = Path(self.record.snapshot.origin.line("rev-parse", "--absolute-git-dir"))
        else:
            repository = self.folder / "git"
        git = Git(self.path).using(GIT_DIR=repository, GIT_WORK_TREE=self.path, **_UNWATCHED)
        return git.using(GIT_INDEX_FILE=self.folder / index)

    def _added_though_ignored(self) -> list[str]:
        git = Git(self.path).using(GIT_CEILING_DIRECTORIES=self.folder)
        try:
            if self.record.snapshot.exact:  # Its index, but not its settings, which could name a program to run.
                git = self._outside_git(self.path / git.line("rev-parse", "--git-path", "index"))
            names = git.names("ls-files", "-z", "--cached", "--ignored", "--exclude-standard")
        except GitError:  # the task broke its repository
            return []
        return [name for name in names if (self.path / name).is_symlink() or (self.path / name).is_file()]


def _fetch_missing(git: Git, tree: str) -> None:
    """A partial clone fetches files when its own git reads them, and not for a repository that borrows from it."""
    if b"\n?" in git.run("rev-list", "--objects", "--missing=print", tree):
        git.run("diff-tree", "-r", "--shortstat", git.line("mktree"), tree)


def _first_commit(git: Git) -> str:
    """An empty commit: a worktree needs one, and a new repository has none."""
    nobody = {f"GIT_{role}_{part}": "pitasks" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}
    return git.using(**nobody).line("commit-tree", "--no-gpg-sign", "-m", "Start", git.line("mktree"))


def _dissolve_nested_repositories(git: Git) -> None:
    """Turn repositories that the task made into plain folders. Git would record a commit id and none of their files."""
    while nested := [name for name in git.names("ls-files", "-z", "--others", "--exclude-standard") if name[-1] == "/"]:
        for name in nested:
            marker = git.folder / name / ".git"
            if marker.is_symlink() or marker.is_file():
                marker.unlink()
            else:
                shutil.rmtree(marker)
