"""Tool restrictions: how a definition lists them, and what they come to in each program's own names."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from pitasks.broker.errors import BadInput

# The tools that pitasks gives a child. The first three start work that no restriction on the child would bind.
LAUNCHING = ("bg_run", "subagent", "subagent_resume")
WATCHING = ("bg_status", "bg_logs", "bg_wait", "bg_kill", "bg_input", "caller_ping")
OWN = (*LAUNCHING, *WATCHING)
MCP_PREFIX = "mcp__pitasks__"

_PI_NAMES = {name: name for name in ("read", "bash", "edit", "write", "grep", "find", "ls")}
_PI_NAMES |= {"glob": "find", "multiedit": "edit"}
_CLAUDE_NAMES = {name.lower(): name for name in ("Read", "Bash", "Edit", "Write", "Grep", "Glob")}
_CLAUDE_NAMES |= {"find": "Glob", "ls": "Glob", "multiedit": "Edit"} | {name: MCP_PREFIX + name for name in OWN}
_READING = {
    "pi": ("read", "grep", "find", "ls", "caller_ping"),
    "claude": ("Read", "Grep", "Glob", "WebFetch", "WebSearch", MCP_PREFIX + "caller_ping"),
}
_PI_EDITING = (*_READING["pi"], "edit", "write")

_ENTRY = re.compile(r"[\w*][\w*./@-]*+(?:\([^()\n]*+\))?")
_BETWEEN = re.compile(r"""(?:[\s,;\[\]"'`\u2018\u2019\u201c\u201d]|(?<!\S)-(?=\s)|^[ \t]*-)*+""", re.MULTILINE)


class Restriction(NamedTuple):
    allowed: tuple[str, ...] | None = None
    denied: tuple[str, ...] = ()

    def permits(self, name: str) -> bool:
        return name not in self.denied and (self.allowed is None or name in self.allowed)


def read_tool_list(text: str) -> tuple[str, ...] | None:
    """The names in a list of any usual form. None is "every tool"."""
    if not text:
        raise BadInput("`tools` is blank; write `tools: []` for no tools, or remove the line for all of them")
    names = _ENTRY.findall(text)
    gaps = _ENTRY.split(text)
    # A dash that touches a name on the key's own line is pi's "all but this one", not a bullet.
    if not all(map(_BETWEEN.fullmatch, gaps)) or (gaps[0].endswith("-") and "\n" not in text):
        raise BadInput(f"the tool list {text[:60]!r} is not understood; write names with commas between them")
    words = [name.lower() for name in names]
    if words in (["*"], ["all"], ["all", "tools"], ["inherit"]):
        return None
    if "*" in names or {"all", "except", "not", "no", "without"} & set(words):
        raise BadInput(f"the tool list {text[:60]!r} is not understood; list exceptions under `disallowedTools`")
    return () if words == ["none"] else tuple(dict.fromkeys(names))


def restrict(runner: str, allowed: Iterable[str] | None, denied: Iterable[str], permissions: str | None) -> Restriction:
    """What `runner` must be told. Raises BadInput where it has no way to enforce that."""
    allowed, denied = None if allowed is None else tuple(allowed), tuple(denied)
    if runner in ("codex", "command"):
        if allowed is not None or denied:
            raise BadInput(f"the {runner} runner can't limit its tools; use pi or claude, or remove the tool list")
        return Restriction(denied=LAUNCHING if permissions == "read" else ())
    if runner == "pi" and (scoped := [name for name in (*(allowed or ()), *denied) if "(" in name]):
        raise BadInput(f"pi can't enforce {scoped[0]!r}; use the claude runner, or name whole tools")
    denied = _translate(runner, (*denied, *LAUNCHING) if denied and allowed is None else denied)
    allowed = None if allowed is None else _translate(runner, allowed)
    # pi has no permission modes, so there they are lists of tools.
    ceiling = (
        _READING[runner] if permissions == "read" else _PI_EDITING if (runner, permissions) == ("pi", "edit") else None
    )
    if ceiling is not None:
        allowed = ceiling if allowed is None else tuple(name for name in allowed if name.partition("(")[0] in ceiling)
    return Restriction(None if allowed is None else tuple(name for name in allowed if name not in denied), denied)


def _translate(runner: str, names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(_for_pi if runner == "pi" else _for_claude, names)))


def _for_pi(name: str) -> str:
    if name.startswith("mcp__") and name.count("__") == 1 and not name.endswith("*"):
        return name + "__*"  # Claude Code's way to name a whole server
    return _PI_NAMES.get(name.lower(), name.removeprefix(MCP_PREFIX))


def _for_claude(name: str) -> str:
    tool, bracket, scope = name.partition("(")
    return _CLAUDE_NAMES.get(tool.lower(), tool) + bracket + scope
