"""Builds each Lua script from its file, the libraries that it names, and the constants that it uses."""

import hashlib
import os
from functools import cache, cached_property
from typing import TypeAlias

from pitasks.broker import keys, limits, states
from pitasks.broker.version import FORMAT

Argument: TypeAlias = str | bytes | int | float

_FOLDER = os.path.join(os.path.dirname(__file__), "lua")


class Script:
    """`lua/<name>.lua`. A line `-- uses: a b` in it brings in `lua/lib/a.lua` and `lua/lib/b.lua`."""

    def __init__(self, name: str) -> None:
        self.name = name

    @cached_property
    def source(self) -> str:
        included = dict.fromkeys(["lib/base", *_with_libraries(self.name)])
        body = "\n".join(map(_read, included))
        return "".join(f"local {name} = {_lua(value)}\n" for name, value in _constants().items() if name in body) + body

    @cached_property
    def sha(self) -> str:
        return hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()


# A Redis command, or a script with its arguments.
Command: TypeAlias = tuple[Script | Argument, ...]


def for_the_wire(command: Command, loaded: set[Script]) -> tuple[Argument, ...]:
    """A script goes whole the first time on a connection, so it never costs a second round trip."""
    script = command[0]
    if not isinstance(script, Script):
        return command  # type: ignore[return-value]
    if script in loaded:
        return ("EVALSHA", script.sha, 0, *command[1:])  # type: ignore[arg-type]
    loaded.add(script)
    return ("EVAL", script.source, 0, *command[1:])  # type: ignore[arg-type]


def _with_libraries(name: str) -> list[str]:
    libraries = _read(name).partition("-- uses: ")[2].partition("\n")[0].split()
    return [*(needed for library in libraries for needed in _with_libraries(f"lib/{library}")), name]


@cache
def _read(name: str) -> str:
    with open(os.path.join(_FOLDER, f"{name}.lua"), encoding="utf-8") as file:
        return file.read()


@cache
def _constants() -> dict[str, object]:
    public = {name: value for module in (keys, limits) for name, value in vars(module).items() if name.isupper()}
    tables = {"TRANSITIONS": states.TRANSITIONS, "STATUS": states.STATUS, "OUTCOME_KIND": states.OUTCOME_KIND}
    return {**public, **tables, "FORMAT_VERSION": str(FORMAT)}


def _lua(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"[{key!r}]={_lua(item)}" for key, item in value.items()) + "}"
    return repr(value)
