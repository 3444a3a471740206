"""Tool restrictions: how a definition lists them, and what they come to in each program's own names."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from pitasks.agents.restrictions import plain
from pitasks.records.errors import BadInput

# The tools that pitasks gives a child. The first four do things that no restriction on the child would bind.
LAUNCHING = ("bg_run", "subagent", "subagent_resume", "bg_take")
DELEGATING = ("subagent", "subagent_resume", "Agent", "Task")
WATCHING = ("bg_status", "bg_logs", "bg_wait", "bg_kill", "bg_input", "caller_ping")
OWN = (*LAUNCHING, *WATCHING)
MCP_PREFIX = "mcp__pitasks__"

_PI_NAMES = {name: name for name in ("read", "bash", "edit", "write", "grep", "find", "ls")}
_PI_NAMES |= {"glob": "find", "multiedit": "edit"}
_CLAUDE_NAMES = {name.lower(): name for name in ("Read", "Bash", "Edit", "Write", "Grep", "Glob", "Agent", "Task")}
_CLAUDE_NAMES |= {name.lower(): name for name in ("WebFetch", "WebSearch", "NotebookEdit", "TodoWrite", "Skill")}
_CLAUDE_NAMES |= {"find": "Glob", "ls": "Glob", "multiedit": "Edit"} | {name: MCP_PREFIX + name for name in OWN}
# What other programs call the same tools. Such a name takes a tool away, and never grants one.
_ALIASES = {
    **dict.fromkeys(("shell", "terminal", "exec", "execute", "execcommand", "runshellcommand"), "bash"),
    **dict.fromkeys(("editfile", "fileedit", "applypatch", "replace", "strreplace"), "edit"),
    **dict.fromkeys(("writefile", "filewrite", "createfile"), "write"),
    **dict.fromkeys(("readfile", "fileread"), "read"),
}
_READING = {
    "pi": ("read", "grep", "find", "ls", "caller_ping"),
    "claude": ("Read", "Grep", "Glob", "WebFetch", "WebSearch", MCP_PREFIX + "caller_ping"),
}
_PI_EDITING = (*_READING["pi"], "edit", "write")

_WORD = re.compile(r"[\w*](?:[\w*./@-]|:(?=[\w*]))*+(?:\([^()\n]*+\))?")
_ENTRY = re.compile(rf"{_WORD.pattern}(?:[^\S\n]++{_WORD.pattern})*+")
_BETWEEN = re.compile(r"""(?:[\s,;\[\]"'`\u2018\u2019\u201c\u201d]|(?<!\S)-(?=\s)|^[ \t]*-)*+""", re.MULTILINE)
# Claude Code asks no rule before it reads the project.
_ALWAYS_ALLOWED = re.compile(r"(?i:read|grep|glob)\((?![./*]*\))")
_FOREIGN_SCOPE = re.compile(r"(?i:bash|shell|read|edit|write|mcp|ext):")


class Restriction(NamedTuple):
    allowed: tuple[str, ...] | None = None
    denied: tuple[str, ...] = ()

    def permits(self, name: str) -> bool:
        return name not in self.denied and (self.allowed is None or name in self.allowed)


def read_tool_list(text: str, *, denying: bool = False) -> tuple[str, ...] | None:
    """The names in a list of any usual form. None is "every tool"."""
    if not text:
        raise BadInput("`tools` is blank; write `tools: []` for no tools, or remove the line for all of them")
    names = _WORD.findall(text)
    gaps = _ENTRY.split(text)
    # A dash that touches a name on the key's own line is pi's "all but this one", not a bullet.
    if not all(map(_BETWEEN.fullmatch, gaps)) or (gaps[0].endswith("-") and "\n" not in text):
        raise BadInput(f"the tool list {text[:60]!r} is not understood; write names with commas between them")
    words = [name.lower() for name in names]
    if words in (["*"], ["all"], ["all", "tools"], ["inherit"]):
        return None
    if "*" in names or {"all", "except", "not", "no", "without"} & set(words):
        raise BadInput(f"the tool list {text[:60]!r} is not understood; list exceptions under `disallowedTools`")
    if not denying:
        names = [name for entry in _ENTRY.finditer(text) for name in _names_in(entry)]
    return () if words == ["none"] else tuple(dict.fromkeys(names))


def _names_in(entry: re.Match[str]) -> list[str]:
    """`Read Grep` is two tools. `Bash Manual` is one, which is not Bash."""
    words, text = _WORD.findall(entry[0]), entry.string
    is_alone = len(_ENTRY.findall(text)) == 1 and not text.startswith(("[", "-"))
    is_quoted = text[: entry.start()].endswith(('"', "'", "\u2018", "\u201c"))
    are_tools = all(word.partition("(")[0].lower() in _CLAUDE_NAMES or word.startswith("mcp__") for word in words)
    if are_tools and (is_alone or not is_quoted):
        return words
    if is_alone and len(words) > 1:
        raise BadInput(f"the tool list {text[:60]!r} is not understood; write names with commas between them")
    return [entry[0]]


def restrict(runner: str, allowed: Iterable[str] | None, denied: Iterable[str], permissions: str | None) -> Restriction:
    """What `runner` must be told. Raises BadInput where it has no way to enforce that."""
    allowed, denied = None if allowed is None else tuple(allowed), tuple(denied)
    if runner in ("codex", "command"):
        if allowed is not None or denied:
            raise BadInput(f"the {runner} runner can't limit its tools; use pi or claude, or remove the tool list")
        # Codex's sandbox binds its background tasks too.
        return Restriction(denied=("subagent", "subagent_resume") if permissions == "read" else ())
    if runner == "pi" and (scoped := [name for name in (*(allowed or ()), *denied) if "(" in name]):
        raise BadInput(f"pi can't enforce {scoped[0]!r}; use the claude runner, or name whole tools")
    if unbound := [*filter(_ALWAYS_ALLOWED.match, allowed or ()), *filter(_FOREIGN_SCOPE.match, denied)]:
        raise BadInput(f"{runner} can't enforce {unbound[0]!r}; name whole tools")
    denied = tuple(map(_denied_name, denied))
    # No tool has a space in its name, and Claude Code would take each word for a tool.
    allowed = None if allowed is None else tuple(name for name in allowed if _WORD.fullmatch(name))
    denied = _translate(runner, (*denied, *LAUNCHING) if denied and allowed is None else denied)
    allowed = None if allowed is None else _translate(runner, allowed)
    # pi has no permission modes, so there they are lists of tools.
    ceiling = (
        _READING[runner] if permissions == "read" else _PI_EDITING if (runner, permissions) == ("pi", "edit") else None
    )
    if ceiling is not None:
        allowed = ceiling if allowed is None else tuple(name for name in allowed if name.partition("(")[0] in ceiling)
    return Restriction(None if allowed is None else tuple(name for name in allowed if name not in denied), denied)


def _denied_name(name: str) -> str:
    tool, bracket, scope = name.partition("(")
    return _ALIASES.get(plain(tool), tool) + bracket + scope


def _translate(runner: str, names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(_for_pi if runner == "pi" else _for_claude, names)))


def _for_pi(name: str) -> str:
    if name.startswith("mcp__") and name.count("__") == 1 and not name.endswith("*"):
        return name + "__*"  # Claude Code's way to name a whole server
    return _PI_NAMES.get(plain(name), name.removeprefix(MCP_PREFIX))


def _for_claude(name: str) -> str:
    tool, bracket, scope = name.partition("(")
    return _CLAUDE_NAMES.get(tool.lower(), _CLAUDE_NAMES.get(plain(tool), tool)) + bracket + scope
