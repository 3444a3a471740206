"""The checked-out copies that tasks run in.

Each has a folder named after its task:

    record.json   what it is a copy of
    lock          held for as long as someone works on it
    first-index   git's index of the files as they were checked out
    index         the same, until it takes in the task's changes; written last, so it marks a whole copy
    git/          its repository, where it is not a worktree of the original
    tree/<name>/  the files
"""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import IO

import msgspec

from pitasks.broker.identity import digest
from pitasks.machine.git import Git, GitError, nul_separated
from pitasks.machine.workspace import spares
from pitasks.machine.workspace.objects import Store
from pitasks.machine.workspace.patches import Difference
from pitasks.machine.workspace.snapshot import Snapshot

# A file watcher would be started for the copy, and its answers trusted over the files' own times.
_UNWATCHED = {"GIT_CONFIG_PARAMETERS": "'core.fsmonitor='"}


class Record(msgspec.Struct, frozen=True):
    snapshot: Snapshot
    worktree: bool


class Copy:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.task_id = folder.name
        self._index = folder / "index"
        self._first_index = folder / "first-index"
        self._pin = f"refs/pitasks/{self.task_id}"
        self._lock: IO[str] | None = None

    @classmethod
    def all_in(cls, folder: Path) -> Iterator["Copy"]:
        for record in sorted(folder.glob("*/record.json")):
            with suppress(FileNotFoundError):  # its task has just ended
                copy = cls(record.parent)
                _ = copy.record
                yield copy

    @property
    def is_recorded(self) -> bool:
        return (self.folder / "record.json").exists()

    @cached_property
    def record(self) -> Record:
        return msgspec.json.decode((self.folder / "record.json").read_bytes(), type=Record)

    @property
    def path(self) -> Path:
        return self.folder / "tree" / (self.record.snapshot.origin.folder.name or "root")

    @property
    def _spare(self) -> Path:
        return spares_beside(self.folder.parent) / digest(self.record.snapshot.root, str(self.record.worktree))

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

    def claim(self, snapshot: Snapshot, *, worktree: bool) -> None:
        """Make the copy's folder, and lock it."""
        self.folder.mkdir(mode=0o700, parents=True)
        (self.folder / "lock").touch()
        self.lock()
        draft = self.folder / "record.new"
        draft.write_bytes(msgspec.json.encode(Record(snapshot, worktree)))
        draft.rename(self.folder / "record.json")

    def check_out(self, store: Store | None) -> Path:
        """Write the files, from the store unless this is a worktree. Returns the task's directory."""
        snapshot = self.record.snapshot
        if store:
            self._borrow(snapshot, store)
        else:
            self._link(snapshot)
        self._write_files(snapshot)
        directory = self.path / os.fsdecode(snapshot.prefix)
        directory.mkdir(parents=True, exist_ok=True)  # git keeps no empty or ignored folder
        return directory

    def difference(self) -> Difference | None:
        """What changed in the files, whatever the task did to its index or branches. None if it never had any."""
        if not self._index.exists() or not self.path.exists():
            return None
        git = self._outside_git().using(GIT_WORK_TREE=self.path, GIT_INDEX_FILE=self._index)
        self._index.with_suffix(".lock").unlink(missing_ok=True)  # left by a git that died with its worker
        _dissolve_nested_repositories(git)
        git.run("add", "--all")
        if forced := self._added_though_ignored():
            git.run("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=nul_separated(forced))
        return Difference(git, self.record.snapshot.files, git.line("write-tree"))

    def remove(self) -> None:
        self._index.unlink(missing_ok=True)  # first, or a half-removed copy would read as a task's deletions
        with suppress(OSError, GitError):  # a spare only saves time
            files = set(self._outside_git().using(GIT_INDEX_FILE=self._first_index).names("ls-files", "-z"))
            spares.keep(self._spare, self.path, self._first_index, files, self.record.snapshot.files)
        spares.remove_folder(self.folder / "tree")
        with suppress(FileNotFoundError, GitError):  # the original may be gone, or never have been linked
            if self.record.worktree:
                origin = self.record.snapshot.origin
                origin.run("update-ref", "-d", self._pin)
                origin.run("worktree", "remove", "--force", "--force", self.path)
        spares.remove_folder(self.folder)
        self.unlock()

    def _link(self, snapshot: Snapshot) -> None:
        origin = snapshot.origin
        origin.run("update-ref", self._pin, snapshot.files)  # or `git gc` could take what the patch starts from
        origin.run("worktree", "add", "--detach", "--no-checkout", self.path, snapshot.head or _first_commit(origin))

    def _borrow(self, snapshot: Snapshot, store: Store) -> None:
        repository = self.folder / "git"
        options = ("--template=", f"--object-format={snapshot.object_format}", f"--separate-git-dir={repository}")
        Git(self.folder).run("init", *options, self.path)
        (repository / "objects/info/alternates").write_bytes(os.fsencode(store.path / "objects"))
        (repository / "info").mkdir(exist_ok=True)
        (repository / "info/exclude").write_bytes(snapshot.ignores)
        git = Git(self.path)
        # The worker's own git settings must neither alter the files nor hide the task's changes.
        settings = {"core.autocrlf": b"false", "core.excludesFile": os.devnull.encode(), **snapshot.identity}
        for name, value in settings.items():
            git.run("config", name, os.fsdecode(value))
        if snapshot.head_object:
            head = git.line("hash-object", "-w", "--literally", "-t", "commit", "--stdin", stdin=snapshot.head_object)
            (repository / "shallow").write_text(f"{head}\n")
            git.run("update-ref", "--no-deref", "HEAD", head)

    def _write_files(self, snapshot: Snapshot) -> None:
        git = Git(self.path).using(**_UNWATCHED)
        own_index = self.path / git.line("rev-parse", "--git-path", "index")
        self._start_from_spare(git, own_index)
        git.run("read-tree", "--reset", "-u", snapshot.files)
        shutil.copy2(own_index, self._first_index)
        if snapshot.staged != snapshot.files:
            git.run("read-tree", "--reset", snapshot.staged)  # so that `git status` reads as it does at the origin
        shutil.copy2(self._first_index, self.folder / "index.new")
        (self.folder / "index.new").rename(self._index)

    def _start_from_spare(self, git: Git, own_index: Path) -> None:
        taken = self.folder / "taken"
        if not (earlier := spares.take(self._spare, taken)):
            return
        # Attributes decide how a file is written out, and git wouldn't rewrite those that it finds unchanged.
        if (
            git.maybe("diff-tree", "-r", "--name-only", earlier, self.record.snapshot.files, "--", "*.gitattributes")
            == ""
        ):
            (self.path / ".git").rename(taken / "tree" / ".git")
            (taken / "tree").replace(self.path)
            shutil.copy2(taken / "index", own_index)

    def _outside_git(self) -> Git:
        """Git for the copy, found without the copy's own `.git`, which the task may have removed."""
        if self.record.worktree:
            repository = Path(self.record.snapshot.origin.line("rev-parse", "--absolute-git-dir"))
        else:
            repository = self.folder / "git"
        return Git(self.path).using(GIT_DIR=repository, **_UNWATCHED)

    def _added_though_ignored(self) -> list[str]:
        git = Git(self.path).using(GIT_CEILING_DIRECTORIES=self.folder)
        try:
            names = git.names("ls-files", "-z", "--cached", "--ignored", "--exclude-standard")
        except GitError:  # the task broke its repository
            return []
        return [name for name in names if (self.path / name).is_symlink() or (self.path / name).is_file()]


def spares_beside(copies: Path) -> Path:
    return copies.with_name("spares")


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
