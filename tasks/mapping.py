"""Checks a map: one command, and the items to run it for."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from numbers import Real
from typing import TypeAlias

from pitasks.broker import maps
from pitasks.broker.stored import MapPlan
from pitasks.records import limits
from pitasks.records.errors import BadInput
from pitasks.records.placeholders import PLACEHOLDER, is_plain
from pitasks.tasks import quoting
from pitasks.tasks.launch import Command, Mapped, words_of
from pitasks.tasks.options import of_type

Item: TypeAlias = str | bytes | float | os.PathLike[str]
_HERE_DOCUMENT_END = re.compile(rb"<<-?\s*['\"\\]?([^\s'\"<]+)")


def mapped(
    command: Command,
    items: Iterable[Item] | None,
    *,
    shards: int | None = None,
    jobs: int | None = None,
    max_fails: int | None = None,
    appends: bool = True,
) -> Mapped:
    """With both `items` and `shards`, the items are some of the shards' numbers.

    With `appends`, a command that has no use for an item gets it as a last argument, unless the items only count.
    """
    for name, count in (("shards", shards), ("jobs", jobs), ("max_fails", max_fails)):
        if count is not None and not (isinstance(count, int) and 0 < count < 2**31):
            raise BadInput(f"<<option:{name}>> is {count!r:.40}", "give a whole number from 1 up")
    if items is None and shards is None:
        raise BadInput("a map has nothing to run over", "give items, or <<option:shards>>")
    words, is_line = words_of(command), isinstance(command, str)
    texts = _texts(range(1, (shards or 0) + 1) if items is None else items)
    is_count = shards or isinstance(items, range)
    is_used = any(b"{}" in PLACEHOLDER.findall(word) or b"PITASKS_ITEM" in word for word in words)
    if is_appended := appends and not (is_count or is_used):
        words = [words[0].rstrip() + b" {}"] if is_line else [*words, b"{}"]
    quotings = quoting.in_line(words[0]) if is_line else quoting.in_argv(words)
    if is_appended and (quotings[-1] is None or (is_line and re.search(rb"[;&|\n] \{\}\Z", words[0]))):
        raise BadInput("the command has no place for the item", "put {} where it should go")
    if any("plain" in (layers or ()) for layers in quotings):
        _check_plain(texts, set(_HERE_DOCUMENT_END.findall(b" ".join(words))))
    return Mapped(
        os.fsdecode(words[0]) if is_line else list(map(os.fsdecode, words)),
        quotings,
        MapPlan(total=len(texts), shards=shards or 0, jobs=jobs, max_fails=max_fails),
        maps.packed(texts),
    )


def _texts(items: Iterable[Item]) -> list[bytes]:
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise BadInput(f"the items are {of_type(items)}", "give a list, with one text or number for each task")
    is_too_long = isinstance(items, range) and items[limits.MAP_ITEMS_MOST :]
    texts = [] if is_too_long else list(_within_limits(islice(items, limits.MAP_ITEMS_MOST + 1)))
    if is_too_long or len(texts) > limits.MAP_ITEMS_MOST:
        raise BadInput(f"a map may have {limits.MAP_ITEMS_MOST:,} items at most", "split them among several")
    return texts


def _within_limits(items: Iterable[Item]) -> Iterator[bytes]:
    size = 0
    for number, item in enumerate(items, 1):
        if isinstance(item, str | bytes | os.PathLike):
            text = os.fsencode(item)
        elif isinstance(item, int | Real):
            text = str(item).encode()
        else:
            raise BadInput(f"item {number} is {of_type(item)}", "give each as a str, a path or a number")
        if b"\0" in text:
            raise BadInput(f"item {number} holds a NUL byte, which no program can be given", "remove it")
        if len(text) > limits.ITEM_BYTES:
            raise BadInput(f"item {number} is over the limit of 32 KiB", "put it in a file, and give that file's name")
        if (size := size + len(text)) > limits.MAP_BYTES:
            raise BadInput("the items are over the limit of 32 MiB in all", "split them among several maps")
        yield text


def _check_plain(texts: list[bytes], reserved: set[bytes]) -> None:
    for number, text in enumerate(texts, 1):
        if not is_plain(text) or text in reserved:
            raise BadInput(
                f"item {number} ({os.fsdecode(text)!r:.60}) could be run as code where the command has {{}}, as in "
                "arithmetic, backticks, a here-document, eval or ssh",
                'move the {} out of there, or use "$PITASKS_ITEM"',
            )
