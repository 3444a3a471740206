"""Runs git, aimed only at the repository that the caller names."""

import os
import re
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import IO, Self

from msgspec import Struct
from msgspec.structs import replace

from pitasks.machine.files import find_program
from pitasks.records.errors import PitasksError
from pitasks.records.text import some_of

# Git sets these for its hooks. Inherited, they would aim a command in a copy at the original.
REPOSITORY_VARIABLES = frozenset(
    {
        "GIT_ALTERNATE_OBJECT_DIRECTORIES",
        "GIT_COMMON_DIR",
        "GIT_DIR",
        "GIT_GRAFT_FILE",
        "GIT_IMPLICIT_WORK_TREE",
        "GIT_INDEX_FILE",
        "GIT_OBJECT_DIRECTORY",
        "GIT_PREFIX",
        "GIT_SHALLOW_FILE",
        "GIT_WORK_TREE",
    }
)
_DROPPED = (
    REPOSITORY_VARIABLES | {"GIT_DIFF_OPTS"} | {f"GIT_{k}_PATHSPECS" for k in ("LITERAL", "GLOB", "NOGLOB", "ICASE")}
)
_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=",
    "core.safecrlf=false",
    "core.sparseCheckout=false",
    "core.splitIndex=false",
    "core.ignoreStat=false",
    "core.bigFileThreshold=32m",  # such a file goes straight into a pack, and is compressed once, not twice
    "pack.compression=1",
    "submodule.recurse=false",
)
OLDEST = (2, 17)  # Check any option that you add against it.


class GitError(PitasksError):
    """Git is missing, or a git command failed."""


class OldGit(PitasksError):
    """Not a GitError, so that nobody takes it for git's answer."""


class Git(Struct, frozen=True):
    folder: Path
    env: Mapping[str, str] = {}

    def using(self, **env: str | Path) -> Self:
        return replace(self, env={**self.env, **{name: str(value) for name, value in env.items()}})

    def run(self, *args: str | Path, stdin: bytes = b"") -> bytes:
        with self._start(args, subprocess.PIPE, subprocess.PIPE) as process:
            output, complaint = process.communicate(stdin)
        if process.returncode:
            raise _failure(args, complaint)
        return output

    def line(self, *args: str | Path, stdin: bytes = b"") -> str:
        return os.fsdecode(self.run(*args, stdin=stdin)).removesuffix("\n")

    def maybe(self, *args: str | Path) -> str | None:
        """The answer of a command that says "there is none" by failing."""
        with self._start(args, subprocess.DEVNULL, subprocess.DEVNULL) as process:
            output = process.communicate()[0]
        return None if process.returncode else os.fsdecode(output).removesuffix("\n")

    def names(self, *args: str | Path) -> list[str]:
        """The fields that a command prints under `-z`."""
        return os.fsdecode(self.run(*args)).split("\0")[:-1]

    @contextmanager
    def streaming(self, *args: str | Path, stdin: Iterable[bytes] = ()) -> Iterator[IO[bytes]]:
        """For input or output that is too large to hold in memory. Leaving by an exception stops the command."""
        from tempfile import TemporaryFile  # A launch after an edit can do without it, and it is slow to import.

        # Files, not pipes: neither can fill up and block git while we read the third.
        with TemporaryFile() as source, TemporaryFile() as complaint:
            source.writelines(stdin)
            source.seek(0)
            with self._start(args, source, complaint) as process:
                assert process.stdout
                try:
                    yield process.stdout
                except BaseException:
                    process.kill()
                    raise
            if process.returncode:
                complaint.seek(0)
                raise _failure(args, complaint.read())

    @contextmanager
    def conversing(self, *args: str | Path, may_fail: bool = False) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """Its input and output, for a command that reads a whole question before it answers."""
        with self._start(args, subprocess.PIPE, subprocess.DEVNULL) as process:
            assert process.stdin and process.stdout
            yield process.stdin, process.stdout
        if process.returncode and not may_fail:
            raise _failure(args, b"its exit status was %d" % process.returncode)

    def _start(
        self, args: tuple[str | Path, ...], stdin: int | IO[bytes], stderr: int | IO[bytes]
    ) -> "subprocess.Popen[bytes]":
        argv = [program(), *(word for setting in _SETTINGS for word in ("-c", setting)), "-C", self.folder, *args]
        env = {name: value for name, value in os.environ.items() if name not in _DROPPED}
        env |= {"GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C", **self.env}
        return subprocess.Popen(argv, stdin=stdin, stdout=subprocess.PIPE, stderr=stderr, env=env)


def program() -> str:
    return _first_on(os.environ.get("PATH", os.defpath))


@cache
def _first_on(path: str) -> str:
    """Looked up once, so that a task can't put another in front of it."""
    if not (found := find_program("git", path)):
        raise GitError("workspaces need git, which is not on PATH")
    return found


@contextmanager
def scratch_folder() -> Iterator[Path]:
    from tempfile import TemporaryDirectory

    with TemporaryDirectory(prefix="pitasks-") as scratch:
        yield Path(scratch)


def nul_separated(names: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(name) + b"\0" for name in names)


def one_a_line(words: Iterable[str]) -> bytes:
    return "".join(f"{word}\n" for word in words).encode()


def some_paths(paths: Iterable[str]) -> str:
    """For a message. They are quoted, since a path may hold anything."""
    return some_of(map(repr, paths))


def _failure(args: tuple[str | Path, ...], complaint: bytes) -> PitasksError:
    version = subprocess.run([program(), "--version"], capture_output=True, text=True).stdout
    found = re.search(r"(\d+)\.(\d+)\S*", version)
    if found and (int(found[1]), int(found[2])) < OLDEST:
        return OldGit(f"workspaces need git {OLDEST[0]}.{OLDEST[1]} or later, and this is {found[0]}; upgrade git")
    return GitError(f"git {args[0]} failed: {complaint[-2000:].decode(errors='replace').strip()}")
