"""Reads a task's clean log by line numbers, which are the same as those in its result."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from pitasks.records import limits

Line = tuple[int, str]
# What a line's number and its end take when it is shown.
_LINE_BYTES = 8


class Page(NamedTuple):
    lines: list[Line]
    # Where to go on, if there is more.
    next: int | None


def numbered(texts: Iterable[str], start: int = 1) -> Iterator[Line]:
    """From the pieces of a log. A line that is longer than a reply may lose its end."""
    return islice(enumerate(_split(texts), 1), start - 1, None)


def _split(texts: Iterable[str]) -> Iterator[str]:
    unfinished = ""
    for text in texts:
        *whole, unfinished = (unfinished[: limits.OUTPUT_BYTES] + text).split("\n")
        yield from whole
    if unfinished:
        yield unfinished


def between(texts: Iterable[str], first: int, last: int | None) -> Iterator[str]:
    """The pieces of those lines, whole."""
    number = 1
    for text in texts:
        begins, number = number, number + text.count("\n")
        if number < first:
            continue
        text = text.split("\n", max(0, first - begins))[-1]
        if last is not None and number > last:
            yield text.rsplit("\n", number - last)[0] + "\n"
            return
        yield text


def matching(lines: Iterable[Line], matches: Callable[[bytes], object], context: int) -> Iterator[Line]:
    """The lines that match, each with `context` lines on either side."""
    before, shown_up_to = deque[Line](maxlen=context), 0
    for line in lines:
        if matches(line[1].encode()):
            yield from before
            before.clear()
            shown_up_to = line[0] + context
        if line[0] <= shown_up_to:
            yield line
        else:
            before.append(line)


def first_page(lines: Iterable[Line], most: int) -> Page:
    """As many as fit in a reply, and at least one."""
    page: list[Line] = []
    room = limits.OUTPUT_BYTES
    for number, text in lines:
        room -= len(text.encode()) + _LINE_BYTES
        if page and (room < 0 or len(page) >= most):
            return Page(page, number)
        if room < 0:
            text = text.encode()[: limits.OUTPUT_BYTES].decode(errors="ignore") + "[… the rest of this line is cut]"
        page.append((number, text))
    return Page(page, None)


def last_page(lines: Iterable[Line], most: int) -> Page:
    last = deque(lines, min(most, limits.OUTPUT_BYTES // _LINE_BYTES))
    return Page(first_page(reversed(last), most).lines[::-1], None)
