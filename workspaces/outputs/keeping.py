"""The worker's side: finds a copy's outputs, and puts them on the shelf. It follows no link that a task left."""

import os
import shutil
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from hashlib import sha256
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from pitasks.broker.connection import Broker
from pitasks.machine.files import read_or_empty, write_atomically
from pitasks.records import limits
from pitasks.records.errors import BrokerError
from pitasks.records.results import TestCounts
from pitasks.workspaces import CHUNK, shelf
from pitasks.workspaces.copies import Copy
from pitasks.workspaces.ignoring import Patterns
from pitasks.workspaces.outputs import junit
from pitasks.workspaces.outputs.manifest import Output

# What outputs leave free on the disk, which Redis and the logs may share.
_SPARE_BYTES = 256 * limits.MIB


class _Order(msgspec.Struct):
    """It is written down, so that the next worker carries it out if this one dies."""

    task: str
    patterns: Sequence[str]
    installations: Sequence[str]


class Kept(NamedTuple):
    outputs: list[Output]
    refused: list[str]  # past a limit, largest first
    is_on_disk: bool
    tests: TestCounts | None


def expect(copy: Copy, patterns: Sequence[str], installations: Sequence[str]) -> None:
    """Before a task starts. Removes what an earlier one left, which would pass for this one's."""
    order = _Order(copy.task_id, patterns, installations)
    if copy.is_warm:
        for name in _apart_from_project(copy, _matching(copy, order)):
            os.unlink(copy.path / name)
    write_atomically(_noted(copy), msgspec.json.encode(order))


def reports(copy: Copy) -> dict[str, int]:
    """When each file that may be a test report last changed. One that the task leaves alone is not its own."""
    order = _order(copy)
    names = map(os.fsdecode, _files(bytes(copy.path), order.installations if order else ()))
    return {name: os.lstat(copy.path / name).st_ctime_ns for name in names if junit.may_be(name)}


def keep(broker: Broker, copy: Copy, earlier_reports: Mapping[str, int] = {}) -> Kept | None:
    """None unless outputs are expected of its task, and not yet kept."""
    if not (order := _order(copy)):
        return None
    found = {name: os.lstat(copy.path / name) for name in _matching(copy, order)}
    names = [name for name, one in found.items() if stat.S_ISREG(one.st_mode) or stat.S_ISLNK(one.st_mode)]
    names.sort(key=lambda name: (found[name].st_size, name))  # Small files are then read together, and kept first.
    copy.remove_afterwards(_apart_from_project(copy, names))
    room = min(limits.OUTPUTS_BYTES, shutil.disk_usage(shelf.folder().parent).free - _SPARE_BYTES)
    outputs: list[Output] = []
    with shelf.writing(copy.task_id, "outputs") as file:
        for name in names[: limits.OUTPUT_FILES]:
            if file.tell() + found[name].st_size > max(room, CHUNK):
                break
            outputs.append(_append(file, copy.path, name, found[name].st_mode))
        size = file.tell()
    with shelf.writing(copy.task_id, "manifest") as file:
        file.write(msgspec.msgpack.encode(outputs))
    _noted(copy).unlink()
    regular = (one.name for one in outputs if not one.is_link)
    tests = junit.count(copy.path / name for name in regular if found[name].st_ctime_ns != earlier_reports.get(name))
    for name in _apart_from_project(copy, [one.name for one in outputs if one.size > limits.REDIS_OUTPUTS]):
        (copy.path / name).unlink()  # or it would go into the patch too, unless it is ignored
    is_on_disk = True
    with suppress(BrokerError):  # They are safe where they are.
        if shelf.offer(broker, copy.task_id, "manifest"):
            is_on_disk = size > 0 and not (
                size <= limits.REDIS_OUTPUTS and shelf.offer(broker, copy.task_id, "outputs")
            )
    return Kept(outputs, names[len(outputs) :][::-1], is_on_disk, tests)


def _noted(copy: Copy) -> Path:
    return copy.folder / "outputs"


def _order(copy: Copy) -> _Order | None:
    noted = read_or_empty(_noted(copy))
    return order if noted and (order := msgspec.json.decode(noted, type=_Order)).task == copy.task_id else None


def _matching(copy: Copy, order: _Order) -> list[str]:
    if copy.path.is_symlink():
        return []
    with ExitStack() as running:
        patterns = Patterns(copy.contents.git, running, os.fsencode("\n".join(order.patterns)), None)
        return list(map(os.fsdecode, patterns.matching(list(_files(bytes(copy.path), order.installations)))))


def _files(root: bytes, skipped: Sequence[str]) -> Iterator[bytes]:
    folders = [b""]
    for folder in folders:
        with suppress(OSError), os.scandir(root + b"/" + folder) as entries:
            for entry in entries:
                if entry.name.lower() == b".git":
                    continue
                if not entry.is_dir(follow_symlinks=False):
                    yield folder + entry.name
                elif os.fsdecode(folder + entry.name) not in skipped:
                    folders.append(folder + entry.name + b"/")


def _apart_from_project(copy: Copy, names: Sequence[str]) -> list[str]:
    own = copy.contents.start.top.all_files() if names else {}
    return [name for name in names if os.fsencode(name) not in own]


def _append(file: IO[bytes], root: Path, name: str, mode: int) -> Output:
    start, summed = file.tell(), sha256()
    for chunk in _content(root / name, mode):
        summed.update(chunk)
        file.write(chunk)
    return Output(os.fsencode(name), mode, start, file.tell() - start, summed.digest())


def _content(path: Path, mode: int) -> Iterator[bytes]:
    if stat.S_ISLNK(mode):
        yield os.readlink(bytes(path))
        return
    if not mode & stat.S_IRUSR:
        path.chmod(mode | stat.S_IRUSR)
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0) as source:
        yield from iter(lambda: source.read(CHUNK), b"")
