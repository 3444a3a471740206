"""What a terminal would show, from Ghostty's emulator. Only a task with a terminal loads this, as it is slow to."""

import re
from collections.abc import Callable

from pyghostty import Terminal
from pyghostty.core import check, ffi, init_sized, lib, read_buf

# More than a result has room for.
_SCROLLBACK_LINES = 5000
_REDRAWN_HISTORY_LINES = 200
_APPLICATION_CURSOR_KEYS = 1


class Screen:
    def __init__(self, columns: int, rows: int, on_reply: Callable[[bytes], object]) -> None:
        """`on_reply` gets the terminal's answers to the program, such as where the cursor is."""
        self._terminal = Terminal(columns, rows, _SCROLLBACK_LINES)
        self._terminal.on_reply(on_reply)
        # That turns pictures off. A program could otherwise have the worker keep them, or read files for them.
        no_bytes = ffi.new("uint64_t*", 0)
        check(
            lib.ghostty_terminal_set(self._handle, lib.GHOSTTY_TERMINAL_OPT_KITTY_IMAGE_STORAGE_LIMIT, no_bytes), "set"
        )

    @property
    def _handle(self) -> object:
        return self._terminal._t[0]

    def feed(self, data: bytes) -> None:
        self._terminal.feed(data)

    def resize(self, columns: int, rows: int) -> None:
        self._terminal.resize(columns, rows)

    def text(self) -> str:
        return _trimmed(self._terminal.text())

    def with_history(self) -> str:
        return _trimmed(self._terminal.contents())

    def as_typed(self, data: bytes) -> bytes:
        """A line ends with the Enter key, and a full-screen program may have asked for other codes for the arrows."""
        if self._terminal.mode(_APPLICATION_CURSOR_KEYS):
            data = re.sub(rb"\x1b\[([A-DHF])", b"\x1bO\\1", data)
        return re.sub(rb"\r?\n", b"\r", data)

    def drawing(self) -> bytes:
        """What brings a terminal of this size, with its cursor on an empty line, to this state."""
        terminal = self._terminal
        if terminal.get("active_screen", "int"):
            return self._formatted(is_whole_screen=True).replace(b"\x1b[?1049h", b"\x1b[?1049h\x1b[H\x1b[2J", 1)
        # What the person had on their screen stays above it, so the cursor is placed from the last line.
        (column, row), (columns, rows) = terminal.cursor, terminal.size
        history = terminal.get("scrollback_rows", "size_t")
        selection = init_sized("GhosttySelection")
        selection.start = terminal.ref(0, max(0, history - _REDRAWN_HISTORY_LINES), "screen")[0]
        selection.end = terminal.ref(columns - 1, rows - 1)[0]
        drawn = self._formatted(selection=selection)
        down = min(history, _REDRAWN_HISTORY_LINES) + row - drawn.count(b"\n")
        return drawn + (b"\n" * down if down >= 0 else b"\x1b[%dA" % -down) + b"\x1b[%dG" % (column + 1)

    def _formatted(self, *, is_whole_screen: bool = False, selection: object = ffi.NULL) -> bytes:
        options, formatter = init_sized("GhosttyFormatterTerminalOptions"), ffi.new("GhosttyFormatter*")
        options.emit, options.selection = lib.GHOSTTY_FORMATTER_FORMAT_VT, selection
        options.extra.modes = options.extra.screen.style = options.extra.screen.kitty_keyboard = True
        options.extra.scrolling_region = options.extra.screen.cursor = is_whole_screen
        check(lib.ghostty_formatter_terminal_new(ffi.NULL, formatter, self._handle, options[0]), "formatter")
        try:
            return str(read_buf(lambda *buffer: lib.ghostty_formatter_format_buf(formatter[0], *buffer))).encode()
        finally:
            lib.ghostty_formatter_free(formatter[0])

    def close(self) -> None:
        self._terminal.close()


def _trimmed(text: str) -> str:
    return "\n".join(line.rstrip() for line in text.split("\n")).rstrip("\n")
