"""Keys by name, as the bytes that a terminal sends for them."""

import re

from pitasks.records.errors import BadInput

_NAMED = {
    **{"enter": "\r", "return": "\r", "tab": "\t", "esc": "\x1b", "escape": "\x1b", "space": " ", "backspace": "\x7f"},
    **{"shift-tab": "\x1b[Z", "insert": "\x1b[2~", "delete": "\x1b[3~", "pageup": "\x1b[5~", "pagedown": "\x1b[6~"},
    **{name: f"\x1b[{end}" for name, end in zip(("up", "down", "right", "left", "home", "end"), "ABCDHF", strict=True)},
    **{f"f{number}": f"\x1bO{end}" for number, end in enumerate("PQRS", 1)},
    **{f"f{number}": f"\x1b[{code}~" for number, code in enumerate((15, 17, 18, 19, 20, 21, 23, 24), 5)},
}
_KNOWN = "Enter, Tab, Esc, Space, Backspace, Delete, Up, Down, Left, Right, Home, End, PageUp, PageDown and F1 to F12"


def bytes_of_key(name: str) -> bytes:
    """A single character is itself. Ctrl-C may also be written C-c, ctrl+c or ^C, and Alt-x as M-x."""
    if len(name) == 1:
        return name.encode(errors="replace")
    if control := re.fullmatch(r"(?:(?:ctrl|control|c)[-+]|\^)([a-z@\[\\\]^_]|space)", name, re.I | re.A):
        return bytes([0 if len(control[1]) > 1 else ord(control[1]) & 0x1F])
    if alt := re.fullmatch(r"(?:alt|meta|m)[-+](.{1,20})", name, re.I):
        return b"\x1b" + bytes_of_key(alt[1])
    if known := _NAMED.get(re.sub(r"^arrow|[ _]|(?<=page)-", "", name.lower().replace("+", "-"))):
        return known.encode()
    raise BadInput(f"there is no key {name[:40]!r}", f"give one character, Ctrl-X, Alt-X, or one of {_KNOWN}")
