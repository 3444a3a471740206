"""Finds how each `{}` of a map's command stands in it: in which quotes, and inside how many shells.

Where no quoting is sure to hold, as in arithmetic or a here-document, the answer is `plain`: only items that need
none may go there.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from pitasks.policy.guard.script import parse
from pitasks.records.items import Quoting
from pitasks.records.placeholders import PLACEHOLDER

if TYPE_CHECKING:
    from tree_sitter import Node

Layers = list[Quoting] | None
# Stands for a `{}` here. The parser sees a character that is part of a word, and of no name.
_HOLE, _PARSED_AS = "\x01", "%"
_SHELL = re.compile(r"(.*/)?((ba|da|z|k|a)?sh|su|flock)")
_SCRIPT_FLAG = re.compile(r"-[a-zA-Z]*c[a-zA-Z]*|--command")
# These read their arguments as code in a way that is not followed here.
_READS_AGAIN = re.compile(r"(.*/)?(eval|let|trap|ssh|watch|parallel|fish|t?csh)")
_UNSURE = {"arithmetic_expansion", "expansion", "subscript", "array", "heredoc_body", "brace_expression", "ERROR"}
_PLAIN_WORD = re.compile(rf" [\w=:,./{_HOLE}-]+([ \n;|&)]|\Z)")
_RANGE = re.compile(rf"\{{[\w{_HOLE}-]+\.\.[\w.{_HOLE}-]+\}}")
_USERS_SHELL = re.compile(r'"?\$\{?(SHELL|BASH)\}?"?')
_ARITHMETIC_TEST = re.compile(r"\[\[.*\s-(eq|ne|lt|le|gt|ge|v)\s", re.DOTALL)
_INTEGER_VARIABLE = re.compile(r"\w+\s+-\w*[in]")


def in_line(line: bytes) -> list[Layers]:
    return list(_each_hole(_marked(line)))


def in_argv(argv: Sequence[bytes]) -> list[Layers]:
    """No shell reads an argv, but one of its words may be a script, as in `sh -c 'wc {}'`."""
    words = list(map(_marked, argv))
    if not any(_SHELL.fullmatch(word) or _READS_AGAIN.fullmatch(word) for word in words):
        return [[] for word in words for _ in range(word.count(_HOLE))]
    return [layers and layers[:-1] for layers in _each_hole(shlex.join(words))]


def _marked(text: bytes) -> str:
    """In ASCII, so that an index is an offset."""
    plain = re.sub(rb"[\x01\x80-\xff]", b"_", text)
    return os.fsdecode(PLACEHOLDER.sub(lambda found: _HOLE.encode() if found[0] == b"{}" else b"0", plain))


def _each_hole(text: str) -> Iterator[Layers]:
    if _HOLE not in text:
        return
    root = parse(text.replace(_HOLE, _PARSED_AS))
    for found in re.finditer(_HOLE, text):
        leaf = root.descendant_for_byte_range(*found.span())
        yield ["plain"] if leaf is None or root.has_error else _layers(text, found.start(), leaf)


def _layers(text: str, at: int, leaf: Node) -> Layers:
    before = text[:at]
    is_escaped = leaf.type != "raw_string" and (len(before) - len(before.rstrip("\\"))) % 2
    if leaf.type == "comment" or is_escaped:
        return None
    around = list(_ancestry(leaf))
    inner = _inner_layers(text, at, around)
    if inner is None:
        return None
    is_in_range = leaf.type == "word" and any(found.start() < at < found.end() for found in _RANGE.finditer(text))
    if is_in_range or any(_is_unsure(node, text, at) for node in around):
        return [*inner, "plain"]
    if leaf.type == "raw_string":
        return [*inner, "single"]
    if leaf.type in ("string", "string_content") and not before.endswith("$"):
        return [*inner, "after-name" if re.search(r"\$\w+\Z", before[-300:]) else "double"]
    if leaf.type != "word" or before.endswith("$"):
        return [*inner, "plain"]
    # An item that needs no quotes gets none, so that a host's rules see the line as a person would type it.
    is_argument = around[1].type == "command" and _PLAIN_WORD.match(text, leaf.start_byte - 1)
    return [*inner, "word" if is_argument else "bare"]


def _ancestry(node: Node | None) -> Iterator[Node]:
    while node:
        yield node
        node = node.parent


def _is_unsure(node: Node, text: str, at: int) -> bool:
    source = text[node.start_byte : node.end_byte]
    if node.type == "c_style_for_statement":
        return (body := node.child_by_field_name("body")) is None or at < body.start_byte
    if node.type == "declaration_command":
        return bool(_INTEGER_VARIABLE.match(source))
    if node.type == "test_command" and _ARITHMETIC_TEST.match(source):
        return True
    is_whole = node.type in ("command_substitution", "test_command", "compound_statement", "subshell")
    return node.type in _UNSURE or (is_whole and source.startswith(("`", "$`", "((", "$((")))


def _inner_layers(text: str, at: int, around: list[Node]) -> Layers:
    """For a hole in an argument that its program reads as a script."""
    command = next((node for node in around if node.type in ("command", "command_substitution")), None)
    words = command.named_children if command and command.type == "command" else []
    place = next((index for index, word in enumerate(words) if word.start_byte <= at < word.end_byte), 0)
    if not place or words[place].type.endswith("redirect"):
        return []
    *earlier, script = (_value(word, text) for word in words[: place + 1])
    shell = next((index for index, word in enumerate(earlier) if _SHELL.fullmatch(word)), len(earlier))
    flags = [index for index, word in enumerate(earlier) if index > shell and _SCRIPT_FLAG.fullmatch(word)]
    is_script = bool(flags) and all(word.startswith("-") for word in earlier[flags[0] :])
    if script == _HOLE and (is_script or earlier == ["eval"]):
        return []  # The whole script is the item, which is how to ask for items that are commands.
    if any(map(_READS_AGAIN.fullmatch, earlier)):
        return ["plain"]
    if not is_script:
        return []
    if script.count(_HOLE) != text.count(_HOLE, words[place].start_byte, words[place].end_byte):
        return ["plain"]
    return list(_each_hole(script))[text.count(_HOLE, words[place].start_byte, at)]


def _value(node: Node, text: str) -> str:
    """A word as its program gets it, with `_` for what can't be known."""
    source = text[node.start_byte : node.end_byte]
    if _USERS_SHELL.fullmatch(source):
        return "sh"
    if node.type in ("concatenation", "command_name"):
        return "".join(_value(part, text) for part in node.children)
    if node.type == "raw_string":
        return source[1:-1]
    if node.type == "string":
        for part in reversed(node.named_children):
            if part.type != "string_content":
                source = f"{source[: part.start_byte - node.start_byte]}_{source[part.end_byte - node.start_byte :]}"
        return re.sub(r'\\([\\$`"])', r"\1", source[1:-1])
    return re.sub(r"\\(.)", r"\1", source) if node.type in ("word", "number") else "_"
