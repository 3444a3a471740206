"""Puts an item in the place of each `{}` of a map's command, quoted so that it stays text."""

import re
from collections.abc import Callable, Sequence
from typing import TypeAlias

from pitasks.records.items import Quoting

# For each `{}` in turn, the quoting for each shell that reads it, innermost first. None leaves it as `{}`.
Quotings: TypeAlias = Sequence[Sequence[Quoting] | None]

PLACEHOLDER = re.compile(rb"\{\{\}\}|\{\}|(?<!\$)\{total\}")
# No shell gives these characters a meaning, but for zsh's leading `=`.
is_plain = re.compile(rb"(?!=)[\w@%+=:,./-]+").fullmatch
_SPECIAL_IN_DOUBLE_QUOTES = re.compile(rb'[\\$`"]')


def _in_single_quotes(text: bytes) -> bytes:
    return text.replace(b"'", b"'\\''")


def _in_double_quotes(text: bytes) -> bytes:
    return _SPECIAL_IN_DOUBLE_QUOTES.sub(rb"\\\g<0>", text)


_QUOTE: dict[Quoting, Callable[[bytes], bytes]] = {
    "word": lambda text: text if is_plain(text) else b"'%s'" % _in_single_quotes(text),
    "bare": lambda text: b"'%s'" % _in_single_quotes(text),
    "single": _in_single_quotes,
    "double": _in_double_quotes,
    "after-name": lambda text: b'""' + _in_double_quotes(text),
    "plain": lambda text: text,
}


def filled(words: Sequence[bytes], quotings: Quotings, item: bytes, shards: int = 0) -> list[bytes]:
    """`words` is an argv, or one line. `{{}}` stands for `{}` itself, and with `shards`, `{total}` for their number."""
    remaining = iter(quotings)

    def replacement(found: re.Match[bytes]) -> bytes:
        if found[0] == b"{total}":
            return b"%d" % shards if shards else found[0]
        if found[0] != b"{}" or (layers := next(remaining)) is None:
            return b"{}"
        text = item
        for quoting in layers:
            text = _QUOTE[quoting](text)
        return text

    return [PLACEHOLDER.sub(replacement, word) if b"{" in word else word for word in words]
