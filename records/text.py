"""Turns a program's raw output into text that is safe and short enough for a model or a terminal."""

import codecs
import re
from collections.abc import Callable, Iterable

from pitasks.records.logs import Piece

# Output is cleaned before it is cut, so each end is read with room for escapes and redrawn lines.
_WINDOW = 128 * 1024
# Room for the gap's marker and for the line that says who killed the task.
_MARGIN = 96
_LONGEST_LINE = 64 * 1024
_SCREEN_CHARACTERS = 32 * 1024

_NEEDS_CLEANING = re.compile(rb"[^\t\n -;=-~]")
_PRINTABLE = b"\t\n" + bytes(range(32, 127))
_TO_LINE_START = re.compile(r"\x1b\[[01]?G")
_CURSOR_UP = re.compile(r"\x1b\[(\d{0,4})[AF]")
_ESCAPE = re.compile(
    r"(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]?"  # colours and cursor moves
    r"|\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?"  # titles, links and other strings
    r"|\x1b[ -/]*[0-~]?"
)
_CONTROL = re.compile("[\x00-\x07\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# Our own wrappers, and those that hosts put round what they tell a model.
_WRAPPER = re.compile(r"<(?=[\s/]{0,8}(?:task-output|task-notification|peer-message|system-reminder))", re.IGNORECASE)


def clean(raw: bytes | str) -> str:
    """What a terminal would be left showing: valid text with no escapes, and each progress bar in its last state."""
    if isinstance(raw, bytes):
        if not _NEEDS_CLEANING.search(raw):
            return raw.decode()
        raw = raw.decode(errors="replace")
    if "\x1b" in raw or "\x9b" in raw:
        raw = _ESCAPE.sub("", _without_redrawn_lines(_TO_LINE_START.sub("\r", raw)))
    elif raw.isascii() and not raw.encode().translate(None, _PRINTABLE):  # Several times as quick as a pattern.
        return raw
    text = _CONTROL.sub("", raw)
    return "\n".join(map(_last_state, text.split("\n"))) if "\r" in text or "\b" in text else text


def for_model(raw: bytes | str) -> str:
    """Clean text that can't close or imitate the wrapper round it."""
    text = clean(raw)
    return _WRAPPER.sub("&lt;", text) if "<" in text else text


def one_line(text: str, width: int = 120) -> str:
    """For a name or a reason that goes into a table or a sentence."""
    line = " ".join(for_model(text[: 8 * width].replace("\r", " ")).split())
    return line if len(line) <= width else line[: width - 1] + "…"


def encodable(text: str) -> str:
    """With `?` for each lone surrogate, which UTF-8 can't hold."""
    return text.encode(errors="replace").decode()


def some_of(names: Iterable[str], shown: int = 5, total: int = 0) -> str:
    """The first few names, as in "a, b and 3 more". Give the `total` if they are not all there."""
    every = list(names)
    left = max(total, len(every)) - shown
    return ", ".join(every[:shown]) + f" and {left} more" * (left > 0)


def plural(count: int, noun: str) -> str:
    """A count with its noun, as in "1 task" and "2,000 tasks"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _without_redrawn_lines(text: str) -> str:
    first, *rest = _CURSOR_UP.split(text)
    lines = first.split("\n")
    for count, more in zip(rest[::2], rest[1::2], strict=True):
        del lines[-1 - int(count or 1) :]
        lines += more.split("\n")
    return "\n".join(lines)


def _last_state(line: str) -> str:
    if "\r" in line:
        line = next((state for state in reversed(line.split("\r")) if state.strip()), "")
    if "\b" not in line:
        return line
    kept: list[str] = []
    for character in line:
        if character != "\b":
            kept.append(character)
        elif kept:
            kept.pop()
    return "".join(kept)


def gap_marker(dropped: int) -> str:
    return f"\n[… {dropped:,} bytes dropped …]\n"


def shorten(text: str, limit: int) -> tuple[str, int]:
    """Both ends of `text`, within `limit` bytes, and how many bytes were left out."""
    return _join_ends(text.encode(), b"", 0, limit)


def excerpt(read: Callable[[int, int], Iterable[Piece]], size: int, limit: int) -> tuple[str, int]:
    """`shorten` for a log of `size` bytes that may have gaps. `read(start, end)` gives what is left of a range."""
    head = b""
    for offset, data in read(0, size if size <= 2 * _WINDOW else _WINDOW):
        if offset == len(head):
            head += data
    tail, tail_end = b"", 0
    for offset, data in read(max(len(head), size - _WINDOW), size) if len(head) < size else ():
        tail, tail_end = tail + data if offset == tail_end else data, offset + len(data)
    return _join_ends(for_model(head).encode(), for_model(tail).encode(), size - len(head) - len(tail), limit)


def _join_ends(head: bytes, tail: bytes, missing: int, limit: int) -> tuple[str, int]:
    room = limit - _MARGIN
    if not missing:
        head += tail
        if len(head) <= room:
            return head.decode(), 0
        head, tail = head[: room // 2], head[room // 2 :]
    first, last = head[: room // 2].decode(errors="ignore"), tail[-(room // 2) :].decode(errors="ignore")
    dropped = missing + len(head) + len(tail) - len(first.encode()) - len(last.encode())
    return first + gap_marker(dropped) + last, dropped


class LineCleaner:
    """`clean` for output that comes in pieces. A line is held back until it is whole, since it may be redrawn."""

    def __init__(self, *, holds_a_screen: bool = False) -> None:
        """With `holds_a_screen`, earlier lines can be redrawn too, so the text doesn't depend on where it was cut."""
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._held = _SCREEN_CHARACTERS * holds_a_screen
        self.unfinished = ""

    def feed(self, data: bytes) -> str:
        text = self.unfinished + self._decode(data)
        if self._held and "\x1b" in text:
            text = _without_redrawn_lines(text)
        cut = text.rfind("\n", 0, max(0, len(text) - self._held)) + 1
        if len(text) - cut > _LONGEST_LINE:
            cut = text.rfind("\n") + 1
        lines, self.unfinished = text[:cut], text[cut:]
        if len(self.unfinished) > _LONGEST_LINE:
            self.unfinished = self.unfinished[max(0, self.unfinished.rfind("\r", 0, -1)) :]
        if len(self.unfinished) > _LONGEST_LINE:
            return clean(lines) + self.take_unfinished()
        return clean(lines)

    def take_lines(self) -> str:
        """The whole ones that are held back."""
        lines, newline, self.unfinished = self.unfinished.rpartition("\n")
        return clean(lines + newline)

    def take_unfinished(self) -> str:
        line, self.unfinished = self.unfinished, ""
        return clean(line)

    def finish(self) -> str:
        self.unfinished += self._decode(b"", True)
        return self.take_unfinished()
