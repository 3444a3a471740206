"""Makes one Sandbox of a task's several, in the paths of the machine that runs it."""

import os
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

from msgspec.structs import replace

from pitasks.policy.sandbox import paths
from pitasks.policy.sandbox.paths import is_within_any
from pitasks.records.sandbox import Sandbox


class Move(NamedTuple):
    """The launcher's working tree, and the copy of it that the task runs in."""

    original: str
    copy: str


def resolve(sandboxes: Sequence[Sandbox], home: str, move: Move | None = None) -> Sandbox:
    """What all of them allow. Its writable paths are real. The others may still hold wildcards and symlinks."""
    return reduce(_intersect, (_localise(one, home, move) for one in sandboxes))


def with_real_paths(sandbox: Sandbox) -> Sandbox:
    """For a launcher whose tree is to be copied, since only it can tell which of the paths lead into that tree."""
    local = _localise(sandbox, os.path.expanduser("~"), None)
    return replace(
        sandbox,
        writable=_unique(sandbox.writable, local.writable),
        read_only=_unique(sandbox.read_only, local.read_only),
        unreadable=_unique(sandbox.unreadable, local.unreadable),
    )


def for_children(resolved: Sandbox, originals: Sequence[Sandbox], hidden: Iterable[str]) -> Sandbox:
    """A child can choose its own HOME, so it gets real paths. It may run elsewhere, so it keeps the `~` ones too."""
    return replace(
        resolved,
        read_only=_unique(resolved.read_only, *(one.read_only for one in originals)),
        unreadable=_unique(resolved.unreadable, *(one.unreadable for one in originals), hidden),
    )


def can_write(sandbox: Sandbox, path: str) -> bool:
    """For a resolved sandbox and a real path."""
    is_protected = any(paths.covers(one, path) for one in sandbox.read_only)
    return is_within_any(path, sandbox.writable) and not is_protected and _can_read(sandbox, path)


def _can_read(sandbox: Sandbox, path: str) -> bool:
    opened = [os.path.dirname(one) for one in sandbox.readable if paths.is_within(path, one)]
    denials = [one for one in sandbox.unreadable if paths.covers(one, path)]
    return all(any(paths.covers(one, folder) for folder in opened) for one in denials)


def _localise(sandbox: Sandbox, home: str, move: Move | None) -> Sandbox:
    def both_spellings(patterns: Iterable[str]) -> tuple[str, ...]:
        given = [paths.absolute(pattern, home) for pattern in patterns]
        return _unique(given, map(paths.real, given))

    writable, readable = (
        [paths.follow(paths.absolute(path, home)) for path in given] for given in (sandbox.writable, sandbox.readable)
    )
    reals = [real for real, _ in writable]
    local = replace(
        sandbox,
        writable=_real_folders(writable, reals),
        readable=_real_folders(readable, reals),
        read_only=both_spellings(sandbox.read_only),
        unreadable=both_spellings(sandbox.unreadable),
    )
    return _in_copy(local, move) if move else local


def _real_folders(found: Iterable[tuple[str, list[str]]], writable: list[str]) -> tuple[str, ...]:
    """A link that an earlier task could have planted is not followed, or it would make any folder writable."""
    return _unique(real for real, links in found if not any(is_within_any(link, writable) for link in links))


def _in_copy(sandbox: Sandbox, move: Move) -> Sandbox:
    def with_moved(patterns: tuple[str, ...]) -> tuple[str, ...]:
        return _unique(patterns, *(paths.moved(pattern, move.original, move.copy) for pattern in patterns))

    inside = [path for path in sandbox.writable if paths.is_within(path, move.original)]
    writable = [path for path in sandbox.writable if path not in inside]
    writable += [move.copy + path.removeprefix(move.original) for path in inside]
    writable += [move.copy] * is_within_any(move.original, sandbox.writable)
    return replace(
        sandbox,
        writable=_unique(writable),
        # The original may be in a writable folder. The copy may be in the original, if that is the home folder.
        read_only=with_moved(sandbox.read_only) + (move.original,) * (not paths.is_within(move.copy, move.original)),
        unreadable=with_moved(sandbox.unreadable),
        readable=with_moved(sandbox.readable),
    )


def _intersect(one: Sandbox, other: Sandbox) -> Sandbox:
    return Sandbox(
        writable=_unique(
            [path for path in one.writable if is_within_any(path, other.writable)],
            [path for path in other.writable if is_within_any(path, one.writable)],
        ),
        read_only=_unique(one.read_only, other.read_only),
        unreadable=_unique(one.unreadable, other.unreadable),
        readable=_unique(
            path for path in one.readable + other.readable if _can_read(one, path) and _can_read(other, path)
        ),
        network=one.network and other.network,
        unix_sockets=one.unix_sockets and other.unix_sockets,
        scratch=all(sandbox.scratch or sandbox.writable for sandbox in (one, other)) and (one.scratch or other.scratch),
        remedy="; ".join(_unique(filter(None, (one.remedy, other.remedy)))),
    )


def _unique(*groups: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(item for group in groups for item in group))
