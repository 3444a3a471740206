"""Records a working tree as git objects, through a scratch index, so that the real one is never written."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from pitasks.records.errors import BadInput, PitasksError
from pitasks.workspaces import MAX_TRANSFER, format_of, verbatim
from pitasks.workspaces.git import Git, GitError, nul_separated, some_paths

_GITLINK = "160000"
# What these filters store is a pointer or ciphertext, which git in a copy can't turn back into the file.
_REFUSED_FILTERS = {"lfs": "Git LFS", "git-crypt": "git-crypt"}


class Snapshot(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A working tree at one moment. `files`, `staged` and `committed` are ids of git trees."""

    root: bytes
    prefix: bytes  # the launch's directory, below the root
    files: str
    staged: str
    committed: str | None = None  # these three are None before the first commit
    head: str | None = None
    head_object: bytes | None = None
    ignores: bytes = b""  # the ignore rules that are kept outside the tree
    identity: dict[str, bytes] = {}  # settings, so that git on another machine commits as it does here
    exact: bool = False  # `files` holds the bytes on disk. In format 1 it held what git converts them to

    @property
    def trees(self) -> list[str]:
        return list(dict.fromkeys(tree for tree in (self.files, self.staged, self.committed) if tree))

    @property
    def object_format(self) -> str:
        return format_of(self.files)

    @property
    def origin(self) -> Git:
        return Git(Path(os.fsdecode(self.root)))


class WorkTree(msgspec.Struct, frozen=True):
    root: Path
    prefix: str
    index: Path
    excludes: Path

    @classmethod
    def around(cls, folder: Path) -> "WorkTree":
        git = Git(folder)
        try:
            root = Path(git.line("rev-parse", "--show-toplevel"))
        except GitError as error:
            cause = "run this inside one" if "not a git repository" in str(error) else error
            raise BadInput(f"{os.path.abspath(folder)!r} is not in a git working tree; {cause}") from None
        index, excludes = (root / Git(root).line("rev-parse", "--git-path", n) for n in ("index", "info/exclude"))
        return cls(root, os.path.relpath(folder.resolve(), root), index, excludes)

    @contextmanager
    def scratch_index(self) -> Iterator[Git]:
        """Git with a copy of the index, whose cached file times spare it from reading unchanged files."""
        with TemporaryDirectory(prefix="pitasks-") as scratch:
            index = Path(scratch, "index")
            with suppress(FileNotFoundError):
                shutil.copy2(self.index, index)  # git compares the index's own time with the files'
            yield Git(self.root).using(GIT_INDEX_FILE=index)


def take(folder: Path, *, travels: bool, leave_out: Sequence[str] = ()) -> Snapshot:
    """Record the working tree around `folder`. One that `travels` must fit the transfer limit."""
    tree = WorkTree.around(folder)
    with tree.scratch_index() as git:
        staged = git.maybe("write-tree")  # there is none in the middle of a conflict
        rows = look_at_every_file(git)
        if modules := [row.partition("\t")[2] for row in rows if row.startswith(_GITLINK, 2)]:
            raise PitasksError(f"a workspace can't hold submodules, and this repository has {some_paths(modules)}")
        changed = git.names("ls-files", "-z", "--modified", "--others", "--exclude-standard")
        if nested := some_paths(name for name in changed if name.endswith("/")):
            raise PitasksError(
                f"a workspace can't hold another git repository (a submodule in all but name): ignore {nested}"
            )
        _refuse_filters(git)
        if travels:
            refuse_oversize({name: _size(tree.root / name) for name in changed})
        if changed or not staged:
            git.run("add", "--all")
        is_converted = verbatim.restage_converted(git)
        files = git.line("write-tree") if changed or is_converted or not staged else staged
    head = git.maybe("rev-parse", "--verify", "--quiet", "HEAD")
    head_object = git.run("--no-replace-objects", "cat-file", "commit", head) if head else None
    committed = head_object.split()[1].decode() if head_object else None
    return Snapshot(
        root=os.fsencode(tree.root),
        prefix=os.fsencode(tree.prefix),
        files=files,
        staged=staged or committed or files,
        committed=committed,
        head=head,
        head_object=head_object,
        ignores=_outside_ignores(git, tree),
        identity=_identity(git),
        exact=True,
    )


def look_at_every_file(git: Git) -> list[str]:
    """Clear the marks that make git overlook edits to a file. Returns the index's `<mark> <mode> …\\t<path>` rows."""
    rows = git.names("ls-files", "-z", "-v", "--stage")
    marked = [(row[0], row.partition("\t")[2]) for row in rows if row[0] not in "HM"]
    # A skipped file that is absent is outside a sparse checkout, not deleted.
    overlooked = [path for mark, path in marked if mark == "h" or (mark in "sS" and os.path.lexists(git.folder / path))]
    if overlooked:
        for flag in ("--no-assume-unchanged", "--no-skip-worktree"):
            git.run("update-index", flag, "-z", "--stdin", stdin=nul_separated(overlooked))
    return rows


def refuse_oversize(sizes: dict[str, int]) -> None:
    if (total := sum(sizes.values())) > MAX_TRANSFER:
        largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:3]
        raise PitasksError(
            f"the workspace would send {total / 2**20:,.0f} MiB, and the limit is {MAX_TRANSFER >> 20} MiB. "
            f"Its largest files are {some_paths(largest)}: ignore those that the task doesn't need"
        )


def _refuse_filters(git: Git) -> None:
    def files(*filters: str) -> list[str]:
        patterns = [f":(attr:filter={name})" for name in filters]
        return git.names("ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *patterns)

    if files(*_REFUSED_FILTERS):
        for name, tool in _REFUSED_FILTERS.items():
            if found := files(name):
                raise PitasksError(f"a workspace can't hold files that {tool} manages: {some_paths(found)}")


def _size(path: Path) -> int:
    try:
        return path.lstat().st_size
    except (FileNotFoundError, NotADirectoryError):
        return 0


def _outside_ignores(git: Git, tree: WorkTree) -> bytes:
    default = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git", "ignore")
    personal = tree.root / (git.maybe("config", "--path", "core.excludesFile") or default)
    texts = (path.read_bytes().removeprefix(b"\xef\xbb\xbf") for path in (personal, tree.excludes) if path.is_file())
    return b"\n".join(texts)


def _identity(git: Git) -> dict[str, bytes]:
    found = git.maybe("config", "-z", "--get-regexp", r"^(user\.(name|email)|core\.(autocrlf|eol))$") or ""
    pairs = (setting.partition("\n") for setting in found.split("\0") if setting)
    return {name: os.fsencode(value if has_value else "true") for name, has_value, value in pairs}
