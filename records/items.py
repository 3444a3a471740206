"""A map's items: how one is spelt where only valid text can go, and how they turned out."""

import re
import signal
from typing import Literal

from msgspec import Struct

from pitasks.records import limits
from pitasks.records.states import Reason
from pitasks.records.text import one_line, plural

# How one shell is kept from reading an item as code: see tasks/quoting.py for where each applies.
Quoting = Literal["word", "bare", "single", "double", "after-name", "plain"]


def spelt(raw: bytes) -> str:
    r"""Any bytes as valid text. A byte that is not UTF-8 becomes `\xff`, as does a backslash before an `x`."""
    return raw.replace(rb"\x", rb"\x5cx").decode(errors="backslashreplace")


def unspelt(text: str) -> bytes:
    return re.sub(rb"\\x([0-9a-f]{2})", lambda found: bytes.fromhex(found[1].decode()), text.encode())


class Failure(Struct, kw_only=True, rename="camel"):
    """An item that did not complete. Its `number` counts from 1, and `output` is the end of its output."""

    number: int
    item: str
    reason: Reason
    exit_code: int | None = None
    signal: int | None = None
    error: str | None = None
    output: str = ""

    def __post_init__(self) -> None:
        self.item = unspelt(self.item).decode(errors="replace")

    @property
    def why(self) -> str:
        how: str = self.reason
        if self.reason == "failed" and self.signal:
            how = f"signal {self.signal} ({signal.strsignal(self.signal)})"
        elif self.reason == "failed" and self.exit_code is not None:
            how = f"exit code {self.exit_code}"
        return f"{how}: {one_line(self.error, 200)}" if self.error else how


class Tally(Struct, kw_only=True):
    """How a map's items stand. Those that were stopped with the map, or never started, count as neither kind."""

    total: int
    completed: int = 0
    failed: int = 0
    # The first 20, once the map has ended.
    failures: list[Failure] = []

    def __str__(self) -> str:
        rest = self.total - self.completed - self.failed
        counts = [f"{self.completed:,} of {plural(self.total, 'item')} completed"]
        return ", ".join(
            counts + [f"{self.failed:,} failed"] * bool(self.failed) + [f"{rest:,} unfinished"] * bool(rest)
        )

    @property
    def brief(self) -> str:
        return f"{self.completed:,}/{self.total:,}" + f", {self.failed:,} failed" * bool(self.failed)

    def report(self, map_id: str, *, with_output: bool = True) -> str:
        """Each failure under the id that reaches it, with as many of its last lines as there is room for."""
        headings = [f"{map_id}.{one.number} ({one_line(one.item, 80)}): {one.why}" for one in self.failures]
        room = (limits.OUTPUT_BYTES - 200 - len("\n".join(headings).encode())) // max(1, len(headings))
        lines = []
        for heading, failure in sorted(zip(headings, self.failures, strict=True), key=lambda both: both[1].number):
            lines += [heading, *_last_lines(failure.output, room if with_output else 0)]
        if self.failed > len(self.failures) > 0:
            lines.append(f"and {self.failed - len(self.failures):,} more")
        return "".join(f"{line}\n" for line in lines)


def _last_lines(output: str, room: int) -> list[str]:
    lines: list[str] = []
    for line in filter(str.strip, reversed(output.split("\n"))):
        shown = f"    {line[-200:]}"
        if (room := room - len(shown.encode()) - 1) < 0 or len(lines) == 10:
            break
        lines.insert(0, shown)
    return lines
