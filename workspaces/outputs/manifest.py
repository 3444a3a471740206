"""The list of a task's outputs. Their contents lie end to end in one part of the shelf, in the list's order."""

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from hashlib import sha256
from itertools import islice
from pathlib import Path, PurePosixPath

import msgspec

from pitasks.broker.connection import Broker
from pitasks.records import limits
from pitasks.records.errors import PitasksError
from pitasks.workspaces import shelf

# Unwanted bytes that cost less to read than a new request does.
_WORTH_SKIPPING = 4 * limits.MIB
_MOST_CHUNKS = 128


class Output(msgspec.Struct, frozen=True, array_like=True):
    """A file, or a symlink whose content is its target."""

    path: bytes
    mode: int
    start: int
    size: int
    digest: bytes

    @property
    def name(self) -> str:
        return os.fsdecode(self.path)

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)


def read(broker: Broker, task_id: str) -> list[Output]:
    """Another machine wrote it, so no name is trusted to stay inside a folder."""
    with closing(shelf.read(broker, task_id, shelf.Span("manifest"))) as chunks:
        content = b"".join(islice(chunks, _MOST_CHUNKS))
    try:
        listed = msgspec.msgpack.decode(content, type=list[Output])
    except msgspec.DecodeError as error:
        raise PitasksError(f"the list of the outputs of task {task_id} is damaged: {error}") from None
    links = {output.name.casefold() for output in listed if output.is_link}
    for name in (output.name for output in listed):
        is_below_a_link = bool(links) and not links.isdisjoint(map(str, PurePosixPath(name.casefold()).parents))
        if is_below_a_link or "\0" in name or {"", ".", "..", ".git"} & set(name.casefold().split("/")):
            raise PitasksError(f"task {task_id} lists the output {name!r}, which is not a path inside a project")
    return listed


def contents(broker: Broker, task_id: str, wanted: Sequence[Output]) -> Iterator[tuple[Output, Iterator[bytes]]]:
    """Read each to its end before the next. One that arrives damaged raises there."""
    for run in _runs(wanted):
        span = shelf.Span("outputs", run[0].start, run[-1].start + run[-1].size)
        with closing(shelf.read(broker, task_id, span)) as chunks:
            reader = _Reader(chunks, span.start)
            for output in run:
                yield output, reader.content_of(output)


def write(path: Path, output: Output, content: Iterable[bytes]) -> None:
    """Where there is nothing yet. Its time is now, so that `make` takes it for newer than its sources."""
    if output.is_link:
        return path.symlink_to(os.fsdecode(b"".join(content)))
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, output.mode & 0o777 | 0o400), "wb") as file:
        file.writelines(content)


def _runs(wanted: Sequence[Output]) -> list[list[Output]]:
    runs: list[list[Output]] = []
    for output in wanted:
        if not runs or output.start - runs[-1][-1].start - runs[-1][-1].size > _WORTH_SKIPPING:
            runs.append([])
        runs[-1].append(output)
    return runs


class _Reader:
    def __init__(self, chunks: Iterator[bytes], start: int) -> None:
        self._chunks, self._chunk, self._start = chunks, b"", start

    def content_of(self, output: Output) -> Iterator[bytes]:
        at, end, summed = output.start, output.start + output.size, sha256()
        while self._start <= at < end:
            if piece := self._chunk[at - self._start : end - self._start]:
                at += len(piece)
                summed.update(piece)
                yield piece
            else:
                self._start += len(self._chunk)
                self._chunk = next(self._chunks, b"")
                if not self._chunk:
                    break
        if summed.digest() != output.digest:
            raise PitasksError(f"the output {output.name!r} arrived damaged", "try again")
