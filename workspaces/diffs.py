"""A task's changes as a git patch, and applying one whole or not at all."""

import os
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory

from pitasks.records.errors import PitasksError
from pitasks.workspaces import CHUNK, verbatim
from pitasks.workspaces.git import Git, GitError, nul_separated, one_a_line, some_paths
from pitasks.workspaces.project import Project
from pitasks.workspaces.replacing import Replacement
from pitasks.workspaces.unconverting import carry_over
from pitasks.workspaces.verbatim import IndexEntry

_APPLY = ("apply", "--whitespace=nowarn", "--no-ignore-whitespace")

Files = dict[str, IndexEntry]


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


def apply(folder: Path, patch: Iterable[bytes], *, exact: bool = True) -> dict[str, str]:
    """Merge a patch into the working tree around `folder`. Returns the files that this changed.

    The merge is worked out in a scratch index, and no file is written until all of it is known to fit.
    A patch that is not `exact` is between files as git stores them, not as they are on disk.
    """
    tree = Project.around(folder)
    with TemporaryDirectory(prefix="pitasks-") as scratch, NamedTemporaryFile(dir=scratch) as file:
        git = (tree.git if exact else Git(tree.root)).using(GIT_INDEX_FILE=Path(scratch, "index"))
        file.writelines(patch)
        file.flush()
        if not file.tell():
            return {}
        names = sorted({row.split("\t", 2)[2] for row in git.names(*_APPLY, "--numstat", "-z", file.name)})
        replacement = Replacement(tree.root, names)
        ours = _as_they_are(git, names)
        merged = _merged(tree, git, names, ours, file.name)
        files = {n: _letter(ours.get(n), merged.get(n)) for n in names if ours.get(n) != merged.get(n)}
        if not exact:
            merged |= {n: _unconverted(git, n, ours.get(n), merged[n]) for n in files if n in merged}
        with replacement.staging(tree.root / ".git" if (tree.root / ".git").is_dir() else tree.root):
            for name, content in _contents(git, {name: merged[name] for name in files if name in merged}):
                replacement.prepare(name, content, ours.get(name), merged[name])
            if obstacle := replacement.obstacle(files):
                raise Conflict(obstacle)
            replacement.commit(files)
        return files


def _as_they_are(git: Git, names: list[str]) -> Files:
    paths = {name: path for name in names if os.path.realpath((path := git.folder / name).parent) == str(path.parent)}
    found = [name for name, path in paths.items() if path.is_symlink() or path.is_file()]
    git.run("update-index", "--add", "-z", "--stdin", stdin=nul_separated(found))
    return verbatim.entries(git)


def _merged(project: Project, git: Git, names: list[str], ours: Files, patch: str) -> Files:
    """`git apply --3way` would do, but before git 2.32 it writes to the working tree."""
    fresh = git.using(GIT_INDEX_FILE=git.env["GIT_INDEX_FILE"] + ".base")
    try:
        git.run(*_APPLY, f"--build-fake-ancestor={fresh.env['GIT_INDEX_FILE']}", patch)
        base = verbatim.entries(fresh)
        fresh.run(*_APPLY, "--cached", patch)
    except GitError:  # this clone never had the files that the task started from
        return _patched(git, ours, patch)
    theirs, merged, both = verbatim.entries(fresh), {}, []
    for name in names:
        was, mine, wanted = base.get(name), ours.get(name), theirs.get(name)
        if mine in (was, wanted):
            merged[name] = wanted
        elif was and mine and wanted and (entry := _merged_file(git, was, mine, wanted)):
            merged[name] = entry
        else:
            both.append(name)
    if both:
        project.hand_over(git, [base[name].blob for name in both if name in base])  # for `git apply --3way`
        raise Conflict(f"both changed {some_paths(both)}")
    return {name: entry for name, entry in merged.items() if entry}


def _merged_file(git: Git, base: IndexEntry, ours: IndexEntry, theirs: IndexEntry) -> IndexEntry | None:
    if not (base.is_regular and ours.is_regular and theirs.is_regular):
        return None
    mode = ours.mode if theirs.mode == base.mode else theirs.mode
    if len({base.blob, ours.blob, theirs.blob}) < 3:
        return IndexEntry(mode, ours.blob if theirs.blob == base.blob else theirs.blob)
    with TemporaryDirectory(prefix="pitasks-") as scratch:
        sides = [Path(scratch, entry.blob) for entry in (ours, base, theirs)]
        for side in sides:
            with git.streaming("cat-file", "blob", side.name) as content, side.open("wb") as file:
                shutil.copyfileobj(content, file)
        if git.maybe("merge-file", *sides) is None:
            return None
        return IndexEntry(mode, git.line("hash-object", "-w", "--no-filters", sides[0]))


def _patched(git: Git, ours: Files, patch: str) -> Files:
    try:
        git.run(*_APPLY, "--cached", patch)
    except GitError as error:
        if git.maybe(*_APPLY, "--cached", "--reverse", "--check", patch) is not None:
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
