"""Moves git objects between machines: packing what a receiver lacks, and the store that a worker keeps them in.

What a machine holds is told by tree ids. A tree names its whole content and no history, so any clone can
recognise it.
"""

import fcntl
import os
import re
import time
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path

from pitasks.machine.files import read_or_empty, write_atomically
from pitasks.records.errors import PitasksError
from pitasks.workspaces import CHUNK, KEPT_FOR, verbatim
from pitasks.workspaces import MAX_TRANSFER as MAX_TRANSFER
from pitasks.workspaces.git import Git, GitError, one_a_line, some_paths

# A tree is offered as a base for half as long as it is kept, so it is still there for a task that queued for days.
OFFERED_FOR = KEPT_FOR // 2
_DAY = 24 * 3600
_MOST_OFFERED = 200
_MOST_PACKS = 50
# More rarely save a byte, and git reads every tree of each.
_MOST_BASES = 3
_OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


def present(git: Git, trees: Sequence[str]) -> list[str]:
    """Those of the trees that the repository has, in the order given."""
    if not trees:
        return []
    # A partial clone would otherwise ask its remote for each tree that it lacks.
    rows = git.using(GIT_NO_LAZY_FETCH="1").line("cat-file", "--batch-check", stdin=one_a_line(trees)).split("\n")
    return [tree for tree, row in zip(trees, rows, strict=True) if row.startswith(f"{tree} tree ")]


def trees_among(words: Iterable[str]) -> list[str]:
    """Of what a worker says that it holds."""
    return list(filter(_OBJECT_ID.fullmatch, words))


def has_all(git: Git, trees: Sequence[str]) -> bool:
    """False too where there is no such repository."""
    try:
        return len(present(git, trees)) == len(trees)
    except GitError:
        return False


def is_complete(git: Git, trees: Sequence[str]) -> bool:
    return git.maybe("rev-list", "--objects", "--quiet", *trees) is not None


def pack(git: Git, trees: Sequence[str], bases: Sequence[str]) -> Generator[bytes, None, None]:
    """The objects of `trees` that `bases` lack, as differences from those of `bases` where that is shorter."""
    wanted = git.run("rev-list", "--objects", *trees, *(f"^{base}" for base in bases))
    edges = one_a_line(f"-{base}" for base in bases)
    # With nothing to build on, the search for differences doubles the time and saves little.
    options = ("--stdout", "--quiet", "--delta-base-offset", f"--window={10 if bases else 0}")
    with git.conversing("pack-objects", *options) as (questions, stream):
        with questions:
            questions.write(edges + wanted)
        if len(first := stream.read(CHUNK)) == CHUNK:
            refuse_oversize(sizes(git, wanted))
        yield from within_limit(chain([first], iter(lambda: stream.read(CHUNK), b"")), "the workspace")


def sizes(git: Git, listed: bytes) -> dict[str, int]:
    """What the objects that `rev-list --objects` listed take up, by path."""
    totals = Counter[str]()
    for row in git.line("cat-file", "--batch-check=%(objectsize:disk) %(rest)", stdin=listed).split("\n"):
        size, _, name = row.partition(" ")
        totals[name] += int(size or 0)
    return totals


def refuse_oversize(sizes: dict[str, int]) -> None:
    if (total := sum(sizes.values())) > MAX_TRANSFER:
        largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:3]
        raise PitasksError(
            f"the workspace would send {total / 2**20:,.0f} MiB, and the limit is {MAX_TRANSFER >> 20} MiB. "
            f"Its largest files are {some_paths(largest)}: ignore those that the task doesn't need"
        )


def within_limit(chunks: Iterable[bytes], what: str) -> Iterator[bytes]:
    total = 0
    for chunk in chunks:
        total += len(chunk)
        if total > MAX_TRANSFER:
            raise PitasksError(f"{what} is over the limit of {MAX_TRANSFER >> 20} MiB")
        yield chunk


class ObjectStore:
    """A bare repository that copies borrow their objects from: a worker's for what it is sent, or a project's.

    A file in `held/` marks each tree that is complete here, and its time says when it was last used.
    """

    def __init__(self, folder: Path, object_format: str) -> None:
        self.path = folder / object_format
        self.git = Git(self.path).using(GIT_DIR=self.path)
        self.object_format = object_format
        self.held = self.path / "held"

    def create(self) -> None:
        verbatim.make_repository(self.path, self.object_format)
        self.held.mkdir(exist_ok=True)

    def borrow(self, folders: Iterable[Path]) -> None:
        """It reads the objects in these too."""
        listing = self.path / "objects/info/alternates"
        earlier = read_or_empty(listing).splitlines()
        if (wanted := sorted({*filter(os.path.isdir, earlier), *map(bytes, folders)})) != earlier:
            write_atomically(listing, b"".join(folder + b"\n" for folder in wanted))

    @property
    def can_reach_all(self) -> bool:
        """False once a repository that it borrows from has gone."""
        return all(map(os.path.isdir, read_or_empty(self.path / "objects/info/alternates").splitlines()))

    def holds(self, trees: Iterable[str]) -> bool:
        return all((self.held / tree).exists() for tree in trees)

    def bases_among(self, trees: Sequence[str], most: int = _MOST_BASES) -> tuple[str, ...]:
        """The first few that it has. Those of another clone have no mark here."""
        marked = list(islice((tree for tree in trees if self.holds([tree])), most))
        return tuple(sorted(marked or present(self.git, trees)[:_MOST_BASES]))

    def use(self, trees: Iterable[str]) -> None:
        for tree in trees:
            (self.held / tree).touch()

    def offered(self) -> dict[str, float]:
        """The trees that a launcher may build on, and when each was last used."""
        latest = sorted(self.used().items(), key=lambda mark: mark[1])[-_MOST_OFFERED:]
        return {tree: when for tree, when in latest if time.time() - when < OFFERED_FOR}

    def used(self) -> dict[str, float]:
        try:
            with os.scandir(self.held) as marks:
                return {mark.name: mark.stat().st_mtime for mark in marks}
        except FileNotFoundError:
            return {}

    def receive(self, trees: Sequence[str], chunks: Iterable[bytes]) -> None:
        """Take in a pack that completes `trees`. Call it under `locked`."""
        self.create()
        with self.git.streaming("index-pack", "--stdin", "--fix-thin", stdin=chunks) as output:
            output.read()
        self.git.run("rev-list", "--objects", "--quiet", *trees)  # fails unless they are complete
        self.use(trees)

    def receive_few(self, trees: Sequence[str], content: bytes) -> None:
        """The same for a small pack from the launcher itself, with no work for the objects that it builds on."""
        self.create()
        self.git.run("unpack-objects", "-q", stdin=content)
        self.use(trees)

    def forget(self, trees: Iterable[str]) -> None:
        for tree in trees:
            (self.held / tree).unlink(missing_ok=True)

    def tidy(self, *, borrowed: bool) -> None:
        """Forget the trees that nobody has used for long, and join small packs. Call it under `locked`."""
        ages = {tree: time.time() - when for tree, when in self.used().items()}
        packs = list((self.path / "objects" / "pack").glob("*.pack"))
        # A task's own commits may lean on any object, so nothing goes while one has a copy. It is done once a day.
        if not borrowed and max(ages.values(), default=0) > KEPT_FOR + _DAY:
            self.forget(tree for tree in ages if ages[tree] > KEPT_FOR)
            self._repack(packs, self.used(), "--revs", "--local", "--missing=allow-any")
            for path in self.path.glob("objects/??/*"):
                if time.time() - path.stat().st_mtime > _DAY:  # A newer one may be of a snapshot that is being taken.
                    path.unlink()
        elif len(packs) > _MOST_PACKS:
            self._repack(packs, self.git.line("cat-file", "--batch-all-objects", "--batch-check=%(objectname)").split())

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self.path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _repack(self, old: list[Path], keep: Iterable[str], *options: str) -> None:
        name = self.git.line("pack-objects", "--quiet", *options, "objects/pack/pack", stdin=one_a_line(keep))
        for path in old:
            if path.stem != f"pack-{name}":
                for suffix in (".idx", ".rev", ".pack"):
                    path.with_suffix(suffix).unlink(missing_ok=True)
