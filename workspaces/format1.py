"""What format 1 may have left at an upgrade: a queued task's snapshot, and a copy whose patch was not yet stored."""

from contextlib import suppress
from pathlib import Path

from pitasks.records.errors import PitasksError
from pitasks.workspaces import objects
from pitasks.workspaces.git import Git
from pitasks.workspaces.layout import History, Layout, Repository
from pitasks.workspaces.snapshot import Snapshot


def objects_at_origin(snapshot: Snapshot) -> Path | None:
    origin = Git(snapshot.folder)
    if not objects.has_all(origin, snapshot.trees):
        return None
    return (snapshot.folder / origin.line("rev-parse", "--git-path", "objects")).resolve()


def layout_of(snapshot: Snapshot, git: Git) -> Layout:
    """Its one commit is packed in the repository of `git`."""
    pack, shallow = None, f"{snapshot.head}\n".encode() if snapshot.head else b""
    if snapshot.head_object:
        git.run("hash-object", "-w", "--literally", "-t", "commit", "--stdin", stdin=snapshot.head_object)
        pack = git.line("hash-object", "-w", "--stdin", stdin=git.run("pack-objects", "--stdout", stdin=shallow))
    repository = Repository(
        History(snapshot.staged or snapshot.files, pack=pack, shallow=shallow),
        head=snapshot.head,
        settings=tuple((name.encode(), value) for name, value in snapshot.identity.items()),
        info={"exclude": snapshot.ignores},
        shallow=shallow,
    )
    return Layout({b"": repository})


def changes_in(folder: Path, files: Path, snapshot: Snapshot, *, is_worktree: bool) -> tuple[Git, str]:
    """The tree that a kept copy's files make, and a git that has it."""
    repository = Git(snapshot.folder).line("rev-parse", "--absolute-git-dir") if is_worktree else folder / "git"
    git = Git(files).using(GIT_DIR=repository, GIT_WORK_TREE=files, GIT_INDEX_FILE=folder / "index")
    (folder / "index.lock").unlink(missing_ok=True)  # left by a git that died with its worker
    git.run("add", "--all")
    return git, git.line("write-tree")


def forget_worktree(snapshot: Snapshot, task_id: str, files: Path) -> None:
    with suppress(PitasksError):  # the original may be gone
        Git(snapshot.folder).run("update-ref", "-d", f"refs/pitasks/{task_id}")
        Git(snapshot.folder).run("worktree", "remove", "--force", "--force", files)
