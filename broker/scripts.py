"""Builds each Lua script: the constants that it uses, its arguments, the libraries that it includes, and its file."""

import hashlib
import os
import re
import zlib
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import TypeAlias

from pitasks.broker import keys
from pitasks.records import limits, states
from pitasks.records.version import FORMAT

Argument: TypeAlias = str | bytes | int | float

_FOLDER = os.path.join(os.path.dirname(__file__), "lua")
_INCLUDE = re.compile(r"^ *include\((.*)\)\n", re.MULTILINE)
# Comments and strings are matched so that no name is found inside them.
_TOKEN = re.compile(r""" *--.*|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[A-Z][A-Z_]+""")


class Script:
    """`lua/<name>.lua`. A line `include('a', 'b')` in it stands for `lua/lib/a.lua` and `lua/lib/b.lua`.

    Redis makes each of a script's functions anew at every call, so a library that only a rare branch needs is included
    inside that branch, and is then known only there.
    """

    def __init__(self, name: str, arguments: Callable[[], str]) -> None:
        self.name, self._arguments = name, arguments

    @cached_property
    def source(self) -> str:
        # A migration must pass the check of the format that every other script starts with.
        base = "" if self.name.startswith("migrate") else _code("lib/base")
        body = base + self._arguments() + _with_libraries(self.name, set())
        tables = [name for name, value in _constants().items() if value[0] == "{" and name in body]
        return self.heading + "".join(f"local {name} = {_constants()[name]}\n" for name in tables) + body

    @cached_property
    def heading(self) -> str:
        """Its first line, by which a door knows it. Any version that gives it the same arguments has the same."""
        return f"-- {self.name} {zlib.crc32(self._arguments().encode()):08x}\n"

    @cached_property
    def sha(self) -> str:
        return hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()


# A Redis command, or a script with its arguments.
Command: TypeAlias = tuple[Script | Argument, ...]


def for_the_wire(command: Command, loaded: set[Script]) -> Command:
    """A script goes whole the first time on a connection, so it never costs a second round trip."""
    script = command[0]
    if not isinstance(script, Script):
        return command
    if script in loaded:
        return ("EVALSHA", script.sha, 0, *command[1:])
    loaded.add(script)
    return ("EVAL", script.source, 0, *command[1:])


def read_all_scripts() -> None:
    """For a process that may outlive an upgrade, which replaces the files under it."""
    for path in Path(_FOLDER).rglob("*.lua"):
        _read(str(path.relative_to(_FOLDER).with_suffix("")))


def _with_libraries(name: str, included: set[str]) -> str:
    def libraries(line: re.Match[str]) -> str:
        text, known = "", included.copy() if line[0].startswith(" ") else included
        for library in re.findall(r"\w+", line[1]):
            if library not in known:
                known.add(library)
                text += _with_libraries(f"lib/{library}", known)
        return text

    return _INCLUDE.sub(libraries, _code(name))


@cache
def _code(name: str) -> str:
    """With no comments, and each simple constant written out.

    As variables, they would each be captured by every function that uses them, at every call: a fifth of Redis's work.
    """

    def replace(token: re.Match[str]) -> str:
        text, value = token[0], _constants().get(token[0], "{")
        return "" if text[0] in " -" else text if value[0] == "{" else value

    return _TOKEN.sub(replace, _read(name))


@cache
def _read(name: str) -> str:
    with open(os.path.join(_FOLDER, f"{name}.lua"), encoding="utf-8") as file:
        return file.read()


@cache
def _constants() -> dict[str, str]:
    """Each as Lua spells it."""
    found = {name: value for module in (keys, limits, states) for name, value in vars(module).items() if name.isupper()}
    # Times go to Redis as they are, so they are text.
    found |= {name: str(value) for name, value in found.items() if name.endswith(("_MS", "_SECONDS"))}
    return {name: _lua(value) for name, value in (found | {"FORMAT_VERSION": str(FORMAT)}).items()}


def _lua(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"[{key!r}] = {_lua(item)}" for key, item in value.items()) + "}"
    return "{" + ", ".join(map(_lua, value)) + "}" if isinstance(value, tuple) else repr(value)
