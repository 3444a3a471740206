"""The checked-out copies that tasks run in.

Each has a folder named after its task:

    record.json   what it is a copy of
    lock          held for as long as someone works on it
    index         git's index of the files as they were checked out; written last, so it marks a whole copy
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

from pitasks.machine.git import Git, GitError, nul_separated
from pitasks.machine.workspace.objects import Store
from pitasks.machine.workspace.snapshot import Snapshot


class Record(msgspec.Struct, frozen=True):
    snapshot: Snapshot
    worktree: bool


class Copy:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.task_id = folder.name
        self._index = folder / "index"
        self._pin = f"refs/pitasks/{self.task_id}"
        self._lock: IO[str] | None = None

    @classmethod
    def all_in(cls, folder: Path) -> Iterator["Copy"]:
        return (cls(record.parent) for record in sorted(folder.glob("*/record.json")))

    @cached_property
    def record(self) -> Record:
        return msgspec.json.decode((self.folder / "record.json").read_bytes(), type=Record)

    @property
    def path(self) -> Path:
        return self.folder / "tree" / (self.record.snapshot.origin.folder.name or "root")

    @property
    def whole(self) -> bool:
        """Whether the checkout finished, and so whether a task can have changed anything."""
        return self._index.exists()

    def lock(self) -> bool:
        """Take the copy, unless a live process has it. The lock ends with its holder."""
        try:
            self._lock = (self.folder / "lock").open("w")
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, FileNotFoundError):
            self.unlock()
        return self._lock is not None

    def unlock(self) -> None:
        if self._lock:
            self._lock.close()
            self._lock = None

    def create(self, snapshot: Snapshot, store: Store | None) -> Path:
        """Check the snapshot out from the store, or else as a worktree of its origin. Returns the task's directory."""
        self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.mkdir(mode=0o700)
        self.lock()
        draft = self.folder / "record.new"
        draft.write_bytes(msgspec.json.encode(Record(snapshot, worktree=store is None)))
        draft.rename(self.folder / "record.json")
        if store:
            self._borrow(snapshot, store)
        else:
            self._link(snapshot)
        self._check_out(snapshot)
        directory = self.path / os.fsdecode(snapshot.prefix)
        directory.mkdir(parents=True, exist_ok=True)  # git keeps no empty or ignored folder
        return directory

    def changed_tree(self) -> tuple[Git, str]:
        """The files as they now stand, whatever the task did to its index or branches, and a git that has them."""
        git = self._outside_git().using(GIT_WORK_TREE=self.path, GIT_INDEX_FILE=self._index)
        _dissolve_nested_repositories(git)
        git.run("add", "--all")
        if forced := self._added_though_ignored():
            git.run("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=nul_separated(forced))
        return git, git.line("write-tree")

    def remove(self) -> None:
        self._index.unlink(missing_ok=True)  # first, or a half-removed copy would read as a task's deletions
        _remove_folder(self.folder / "tree")
        with suppress(FileNotFoundError, GitError):  # the original may be gone, or never have been linked
            if self.record.worktree:
                origin = self.record.snapshot.origin
                origin.run("update-ref", "-d", self._pin)
                origin.run("worktree", "remove", "--force", "--force", self.path)
        _remove_folder(self.folder)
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

    def _check_out(self, snapshot: Snapshot) -> None:
        git = Git(self.path)
        git.run("read-tree", "--reset", "-u", snapshot.files)
        draft = self.folder / "index.new"
        shutil.copy2(self.path / git.line("rev-parse", "--git-path", "index"), draft)
        if snapshot.staged != snapshot.files:
            git.run("read-tree", "--reset", snapshot.staged)  # so that `git status` reads as it does at the origin
        draft.rename(self._index)

    def _outside_git(self) -> Git:
        """Git for the copy, found without the copy's own `.git`, which the task may have removed."""
        if self.record.worktree:
            repository = Path(self.record.snapshot.origin.line("rev-parse", "--absolute-git-dir"))
        else:
            repository = self.folder / "git"
        return Git(self.path).using(GIT_DIR=repository, GIT_CONFIG_PARAMETERS="'core.fsmonitor=false'")

    def _added_though_ignored(self) -> list[str]:
        git = Git(self.path).using(GIT_CEILING_DIRECTORIES=self.folder)
        try:
            names = git.names("ls-files", "-z", "--cached", "--ignored", "--exclude-standard")
        except GitError:  # the task broke its repository
            return []
        return [name for name in names if (self.path / name).is_symlink() or (self.path / name).is_file()]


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


def _remove_folder(folder: Path) -> None:
    try:
        shutil.rmtree(folder)
    except FileNotFoundError:
        pass
    except PermissionError:  # some tools leave their caches read-only
        for parent, children, _ in os.walk(folder):
            for child in (Path(parent, name) for name in children):
                if not child.is_symlink():
                    child.chmod(0o700)
        shutil.rmtree(folder)
