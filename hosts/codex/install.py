"""Codex gets one MCP server in its config.toml, and one setting."""

import copy
import os
import re
import tomllib
from collections.abc import Iterable, Mapping, MutableMapping
from pathlib import Path
from typing import Any

from pitasks.hosts.codex.rollout import codex_home
from pitasks.hosts.settings_files import Edit, section, server_argv

OUT_OF_DATE = "pitasks asks before each command until `pitasks install codex` is run again"
# With 0, Codex closes an idle thread as soon as no client shows it, so no result can start a turn for nobody.
UNLOAD_DELAY = "thread_unload_delay_secs"
_UNLOAD_LINE = f"{UNLOAD_DELAY} = 0  # for pitasks: a thread that you have left starts no more turns\n"
# Set for a server that Codex runs with the settings of this version.
SET_UP = "PITASKS_CODEX_SETUP"

# Codex gives a server only a few basic variables, and those that are named here.
_PASSED = (
    "PITASKS_FLEET_KEY",
    *("PITASKS_URL", "PITASKS_HOME", "PITASKS_ON", "PITASKS_MACHINE", "PITASKS_TASK", "CODEX_HOME"),
    *("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_RUNTIME_DIR"),
)
# Codex won't start without a server that is `required`. So if pitasks has gone, this stands in, with no tools.
_START = r"""
"$1" -P -c 'from importlib.util import find_spec as f; exit(not (f("pitasks").origin and f("mcp")))' 2>/dev/null &&
  SET_UP=1 exec "$@"
while read -r line; do
  id=${line#*\"id\":}
  case $line in
    *'"method":"initialize"'*) reply='"result":{"protocolVersion":"2025-06-18","capabilities":{},"serverInfo":{"name":"none","version":"0"}}' ;;
    *'"method":"tools/list"'*) reply='"result":{"tools":[]}' ;;
    *'"id":'*) reply='"error":{"code":-32601,"message":"pitasks has been moved or uninstalled"}' ;;
    *) continue ;;
  esac
  echo "{\"jsonrpc\":\"2.0\",\"id\":${id%%,*},$reply}"
done
""".replace("SET_UP", SET_UP)  # noqa: E501
# From a header to its last setting. tomlkit would also remove the comments above the next table.
_OUR_TABLES = re.compile(
    r"""(^\r?\n)?^[ \t]*\[mcp_servers\.["']?pitasks["']?[.\]].*\n?((\s*+\#.*+)*+\s*+[^\[].*\n?)*""", re.MULTILINE
)
_OUR_LINE = re.compile(rf"^{UNLOAD_DELAY} *=.*# for pitasks:.*\n", re.MULTILINE)


def is_set_up() -> bool:
    return SET_UP in os.environ


def server_settings(tools: Iterable[str]) -> dict[str, Any]:
    """For a person's Codex and for a subagent alike."""
    return {
        "required": True,  # or a server that takes over a second to load misses the first turn
        "startup_timeout_sec": 60,
        "tool_timeout_sec": 86400,  # A wait would be cut short after a minute.
        # The model finds the tools in its first request, and calls them itself, so no script can drop a result.
        "omit_tools_from": ["code_mode", "deferred"],
        # pitasks puts each command before Codex's rules. Codex's own question would show only its start.
        "default_tools_approval_mode": "approve",
        "tools": {name: {"output_token_limit": 50_000} for name in tools},
    }


def edits(remove: bool) -> dict[Path, Edit]:
    return {codex_home() / "config.toml": _without_server if remove else _with_server}


def _with_server(text: str | None) -> str:
    import tomlkit.items

    from pitasks.hosts.tools.table import offered  # It costs a worker over 1 MiB.

    text = text or ""
    line_end = "\r\n" if "\r\n" in text else "\n"
    if UNLOAD_DELAY not in tomllib.loads(text):  # It goes before any table, and after a line that names a schema.
        text = re.sub(r"\A(#:.*\n)*", lambda top: top[0] + _UNLOAD_LINE.replace("\n", line_end), text)
    expected = tomllib.loads(text)
    server = section(section(expected, "mcp_servers", {}), "pitasks", {})
    before, passed = copy.deepcopy(server), section(server, "env_vars", [])
    fixed = {
        "command": "/bin/sh",
        "args": ["-c", _START, "pitasks", *server_argv("codex")],
        "env_vars": passed + [name for name in _PASSED if name not in passed],
    }
    changed = {key: value for key, value in fixed.items() if server.get(key) != value}
    defaults = server_settings(tool.name for tool in offered())
    defaults["tools"]["peer_send"]["approval_mode"] = "auto"  # Another session may have more than this one.
    server.update(changed)
    _fill_in(server, defaults, dict)

    def updated(part: str) -> str:
        servers = section(document := tomlkit.parse(part), "mcp_servers", {})
        table = section(servers, "pitasks", tomlkit.inline_table())
        table.update(changed)
        _fill_in(table, defaults, tomlkit.inline_table)
        return tomlkit.dumps(document)

    if server == before:
        return text
    # Edited with the rest, our tables would grow below the comments of the next one.
    if ours := list(_OUR_TABLES.finditer(text)):
        start, part = ours[0].start(), updated("".join(found[0] for found in ours))
        return _checked(text[:start] + re.sub(r"\r?\n", line_end, part) + _OUR_TABLES.sub("", text[start:]), expected)
    if before or isinstance(tomlkit.parse(text).get("mcp_servers"), tomlkit.items.InlineTable):
        return _checked(updated(text), expected)
    # At the very end, the new table comes between no comment and the setting that it describes.
    table = tomlkit.item({**fixed, "tools": {}} | {key: value for key, value in defaults.items() if key != "tools"})
    _fill_in(table, defaults, tomlkit.inline_table)
    added = "\n" + tomlkit.dumps({"mcp_servers": {"pitasks": table}})
    return _checked(text + added.replace("\n", line_end), expected)


def _fill_in(table: MutableMapping[str, Any], defaults: Mapping[str, Any], new_table: Any) -> None:
    """What the user has changed stays."""
    for key, value in defaults.items():
        if isinstance(value, dict):
            _fill_in(section(table, key, new_table()), value, new_table)
        elif key not in table:
            table[key] = value


def _without_server(text: str | None) -> str | None:
    text = text and _OUR_LINE.sub("", text, count=1)
    expected = tomllib.loads(text or "")
    if not text or section(expected, "mcp_servers", {}).pop("pitasks", None) is None:
        return text
    rest = _OUR_TABLES.sub("", text)
    if rest == text:
        import tomlkit

        document = tomlkit.parse(text)
        del section(document, "mcp_servers", {})["pitasks"]
        rest = tomlkit.dumps(document)
    return _checked(rest, expected)


def _checked(text: str, expected: dict[str, object]) -> str:
    if {"mcp_servers": {}, **tomllib.loads(text)} != expected:
        raise ValueError("its layout can't be edited safely; give each server a [mcp_servers.NAME] table")
    return text
