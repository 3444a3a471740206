"""Where `pitasks map` gets its items: stdin, or a range of numbers."""

import codecs
import re
import sys
from collections.abc import Iterator

from pitasks.records import limits
from pitasks.records.errors import BadInput

_RANGE = re.compile(r"(\d{1,18})-(\d{1,18})(?::(\d{1,18}))?", re.ASCII)
# UTF-32's little-endian mark starts as UTF-16's does.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_MOST_READ = limits.MAP_BYTES + 2 * limits.MAP_ITEMS_MOST


def numbers(given: str) -> range:
    found = _RANGE.fullmatch(given.strip())
    first, last, step = map(int, found.groups("1")) if found else (0, 0, 0)
    if not step or last < first:
        raise BadInput(
            f"bad range {given[:40]!r}", "write the first and last numbers, as in 1-200, or 0-100:5 for every fifth"
        )
    return range(first, last + 1, step)


def from_stdin(*, null: bool) -> Iterator[bytes]:
    """Blank lines are no items. With `null`, each item is exactly the bytes up to a NUL."""
    if sys.stdin.isatty():
        raise BadInput("a map has nothing to run over", "pipe its items in, one a line, or give --range or --shards")
    data = sys.stdin.buffer.read(_MOST_READ + 1)
    is_cut = len(data) > _MOST_READ
    for found in (
        re.finditer(rb"[^\0]+", data) if null else re.finditer(rb"[^\r\n]+", data if is_cut else _as_utf8(data))
    ):
        if null or not found[0].isspace():
            yield found[0]
    if is_cut:
        raise BadInput("stdin is over the limit of 32 MiB", "split the items among several maps")


def _as_utf8(data: bytes) -> bytes:
    if encoding := next((name for mark, name in _MARKS.items() if data.startswith(mark)), None):
        try:
            data = data.decode(encoding).encode()
        except UnicodeError as error:
            raise BadInput(f"stdin starts as {encoding.upper()}, but is not: {error}", "save it as UTF-8") from None
    if b"\0" in data:
        raise BadInput("stdin holds NUL bytes", "add -0 if they end the items, or save it as UTF-8 if it is UTF-16")
    return data.removeprefix(codecs.BOM_UTF8)
