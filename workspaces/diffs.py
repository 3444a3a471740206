"""A task's changes as a git patch, and applying one whole or not at all."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory

from pitasks.records.errors import PitasksError
from pitasks.workspaces import CHUNK, verbatim
from pitasks.workspaces.git import Git, GitError, nul_separated, one_a_line, some_paths
from pitasks.workspaces.project import Project
from pitasks.workspaces.replacing import Replacement, Review
from pitasks.workspaces.unconverting import carry_over
from pitasks.workspaces.verbatim import IndexEntry

APPLY = ("apply", "--whitespace=nowarn", "--no-ignore-whitespace")

Files = dict[str, IndexEntry]
# None stands for a file that is not there.
Versions = dict[str, IndexEntry | None]


class Conflict(PitasksError):
    """The patch doesn't fit the working tree, which is as it was."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"the patch conflicts with this working tree, so nothing was changed: {cause}")


@dataclass(frozen=True)
class Difference:
    git: Git
    before: str
    after: str

    def files(self) -> dict[str, str]:
        """Each changed path, with git's letter for it: A(dded), D(eleted), M(odified) or T(ype changed)."""
        if self.before == self.after:
            return {}
        fields = self.git.names("diff-tree", "-r", "-z", "--name-status", self.before, self.after)
        return dict(zip(fields[1::2], fields[::2], strict=True))

    def patch(self) -> Iterator[bytes]:
        if self.before == self.after:
            return
        with self.git.streaming("diff-tree", "-r", "--binary", "--full-index", self.before, self.after) as stream:
            yield from iter(lambda: stream.read(CHUNK), b"")


def apply(
    folder: Path,
    patch: Iterable[bytes],
    *,
    exact: bool = True,
    three_way: bool = False,
    review: Review | None = None,
    remember: Callable[[Versions], None] | None = None,
) -> dict[str, str]:
    """Merge a patch into the working tree around `folder`. Returns the files that this changed.

    The merge is worked out in a scratch index, and no file is written until all of it is known to fit. With
    `three_way`, a file that both sides changed gets conflict markers if it can have them, and the letter U.
    A patch that is not `exact` is between files as git stores them, not as they are on disk.
    `remember` is then given the files as the patch alone leaves them.
    """
    tree = Project.around(folder)
    with TemporaryDirectory(prefix="pitasks-") as scratch:
        git = (tree.git if exact else Git(tree.root)).using(GIT_INDEX_FILE=Path(scratch, "index"))
        with saved(git, patch) as (file, names):
            if not names:
                return {}
            if review:
                review([tree.root / name for name in names])
            replacement = Replacement(tree.root, names)
            ours = _as_they_are(git, names)
            merged, both, theirs = _merged(git, names, ours, file)
        if both and not three_way:
            tree.hand_over(git, [base.blob for base in both.values() if base])  # for `git apply --3way`
            raise Conflict(f"both changed {some_paths(both)}")
        files = {n: _letter(ours.get(n), merged.get(n)) for n in names if ours.get(n) != merged.get(n)}
        if not exact:
            merged |= {n: _unconverted(git, n, ours.get(n), merged[n]) for n in files if n in merged}
        with replacement.staging():
            for name, content in _contents(git, {name: merged[name] for name in files if name in merged}):
                replacement.prepare(name, content, ours.get(name), merged[name])
            if obstacle := replacement.obstacle(files):
                raise Conflict(obstacle)
            replacement.commit(files)
        if remember:
            remember({name: theirs.get(name) for name in names})
        return dict(sorted((files | dict.fromkeys(both, "U")).items()))


@contextmanager
def saved(git: Git, patch: Iterable[bytes]) -> Iterator[tuple[str, list[str]]]:
    """A file that has the patch, and the paths that it changes."""
    with NamedTemporaryFile(prefix="pitasks-") as file:
        file.writelines(patch)
        file.flush()
        rows = git.names(*APPLY, "--numstat", "-z", file.name) if file.tell() else []
        yield file.name, sorted({row.split("\t", 2)[2] for row in rows})


def both_sides(git: Git, patch: str) -> tuple[Files, Files]:
    """A patch's files before it and after it. The index is left with the latter."""
    git.run(*APPLY, f"--build-fake-ancestor={git.env['GIT_INDEX_FILE']}", patch)
    base = verbatim.entries(git)
    git.run(*APPLY, "--cached", patch)
    return base, verbatim.entries(git)


def _as_they_are(git: Git, names: list[str]) -> Files:
    paths = {name: path for name in names if os.path.realpath((path := git.folder / name).parent) == str(path.parent)}
    found = [name for name, path in paths.items() if path.is_symlink() or path.is_file()]
    git.run("update-index", "--add", "-z", "--stdin", stdin=nul_separated(found))
    return verbatim.entries(git)


def _merged(git: Git, names: list[str], ours: Files, patch: str) -> tuple[Files, Versions, Files]:
    """The files, the base of each that conflicts, and the patch's own side.

    Before git 2.32, `git apply --3way` would write to the tree.
    """
    try:
        base, theirs = both_sides(git.using(GIT_INDEX_FILE=git.env["GIT_INDEX_FILE"] + ".base"), patch)
    except GitError:  # this clone never had the files that the task started from
        return _patched(git, ours, patch), {}, {}
    merged, both = {}, {}
    for name in names:
        was, mine, wanted = base.get(name), ours.get(name), theirs.get(name)
        if mine in (was, wanted):
            merged[name], is_clean = wanted, True
        elif mine and wanted:
            merged[name], is_clean = _merged_file(git, was, mine, wanted)
        else:  # One side deleted it, so the other's is kept to choose from.
            merged[name], is_clean = mine or wanted, False
        if not is_clean:
            both[name] = was
    return {name: entry for name, entry in merged.items() if entry}, both, theirs


def _merged_file(git: Git, base: IndexEntry | None, ours: IndexEntry, theirs: IndexEntry) -> tuple[IndexEntry, bool]:
    """And whether it is free of conflicts. One that can have no markers, such as a picture, stays ours."""
    if not all(entry.is_regular for entry in (base or ours, ours, theirs)):
        return ours, False
    mode = ours.mode if not base or theirs.mode == base.mode else theirs.mode
    if base and len({base.blob, ours.blob, theirs.blob}) < 3:
        return IndexEntry(mode, ours.blob if theirs.blob == base.blob else theirs.blob), True
    with TemporaryDirectory(prefix="pitasks-") as scratch:
        sides = {Path(scratch, label): entry for label, entry in (("yours", ours), ("base", base), ("task", theirs))}
        for side, entry in sides.items():
            side.touch()
            if entry:
                with git.streaming("cat-file", "blob", entry.blob) as content, side.open("wb") as file:
                    shutil.copyfileobj(content, file)
        labels = [word for side in sides for word in ("-L", side.name)]
        is_clean = git.maybe("merge-file", *labels, *sides) is not None and base is not None
        return IndexEntry(mode, git.line("hash-object", "-w", "--no-filters", Path(scratch, "yours"))), is_clean


def _patched(git: Git, ours: Files, patch: str) -> Files:
    try:
        git.run(*APPLY, "--cached", patch)
    except GitError as error:
        if git.maybe(*APPLY, "--cached", "--reverse", "--check", patch) is not None:
            return ours  # it was applied earlier
        causes = [line.rpartition("error: ")[2] for line in str(error).split("\n") if "error: " in line]
        raise Conflict("; ".join(causes[-5:]) or str(error)) from None
    return verbatim.entries(git)


def _letter(before: IndexEntry | None, after: IndexEntry | None) -> str:
    if before and after:
        return "M" if before.is_regular == after.is_regular else "T"
    return "D" if before else "A"


def _unconverted(git: Git, name: str, before: IndexEntry | None, after: IndexEntry) -> IndexEntry:
    """What belongs on disk, for a file that is to be `after` as git stores it."""

    def checked_out(entry: IndexEntry) -> bytes:
        content = git.run("cat-file", "--filters", f"--path={name}", entry.blob)
        return content.replace(f"$Id: {entry.blob} $".encode(), b"$Id$")  # or that line would seem edited

    if not after.is_regular:
        return after
    content: bytes | None = checked_out(after)
    if before and before.is_regular and (git.folder / name).is_file():
        content = carry_over((git.folder / name).read_bytes(), checked_out(before), content or b"")
    if content is None:
        raise Conflict(f"the task changed a part of {name!r} that git's filters hid from it; launch it again")
    return IndexEntry(after.mode, git.line("hash-object", "-w", "--no-filters", "--stdin", stdin=content))


def _contents(git: Git, files: Files) -> Iterator[tuple[str, bytes]]:
    with git.streaming("cat-file", "--batch", stdin=[one_a_line(entry.blob for entry in files.values())]) as stream:
        for name in files:
            size = int(stream.readline().split()[2])
            yield name, stream.read(size)
            stream.read(1)
