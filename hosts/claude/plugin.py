"""The plugin through which Claude Code is asked about its rules: its files, and the questions that it answers."""

import json
import os
import socket
import sys
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from pitasks.agents.tools import LAUNCHING, MCP_PREFIX
from pitasks.hosts.claude import hook, pipe
from pitasks.hosts.claude.settings import Facts
from pitasks.machine.files import write_atomically
from pitasks.machine.identity import digest
from pitasks.machine.settings import private_dir
from pitasks.records.errors import Refused

# The tools that put each command or subagent before Claude Code's rules.
JUDGED = (*LAUNCHING, "bg_input", "cron_manage")
T = TypeVar("T")


def files() -> dict[str, str]:
    manifest = {"name": "pitasks", "description": "Holds pitasks' background tasks to Claude Code's own rules"}
    setup = {"pipe": [sys.executable, "-P", "-m", pipe.__name__], "tools": [MCP_PREFIX + name for name in JUDGED]}
    script = Path(__file__).with_name("plugin.js").read_text()
    return {
        ".claude-plugin/plugin.json": json.dumps(manifest) + "\n",
        "hooks/hooks.json": json.dumps({"modules": ["./pitasks.js"]}) + "\n",
        "hooks/pitasks.js": f"const SETUP = {json.dumps(setup)};\n\n{script}",
    }


def folder_for_children() -> Path:
    """A subagent's machine may never have run `pitasks install`."""
    folder = private_dir("hosts", f"claude-{digest(*files().values())}")
    for name, text in files().items():
        if not (folder / name).exists():
            (folder / name).parent.mkdir(exist_ok=True)
            write_atomically(folder / name, text.encode(), mode=0o600)
    return folder


class Verdict(Struct):
    decision: Literal["allow", "ask", "deny"]
    reason: str = ""
    rule: str = ""  # the one that decided, if a rule did


class BashInput(Struct, rename="camel"):
    command: str
    description: str = ""
    dangerously_disable_sandbox: bool = False


class BashOutput(Struct, rename="camel"):
    stdout: str
    persisted_output_path: str | None = None  # holds all of a long one


class BashCall(Struct):
    """How far a call of the Bash tool got."""

    verdict: Verdict | None = None  # from rules, mode and hooks, before anyone was asked
    allowed: BashInput | None = None  # as hooks and the person left it
    output: BashOutput | None = None
    refusal: str = ""


class Plugin:
    """As it listens during one tool call."""

    def __init__(self, call_id: str) -> None:
        self._path = pipe.socket_path(call_id)

    def is_listening(self) -> bool:
        return os.path.exists(self._path) and hook.is_private(hook.socket_folder())

    def facts(self) -> Facts:
        return self._ask(Facts, op="facts")

    def check(self, tool: str, **arguments: str) -> Verdict:
        """By rules and mode alone. No hook runs, and nobody is asked."""
        return self._ask(Verdict, op="check", tool=tool, input=arguments)

    def rehearse(self, call: BashInput, *, is_quiet: bool = False) -> BashCall:
        """All that the model's own call would meet, from hooks to the permission dialog, short of running.

        A quiet one ends where it would open the dialog.
        """
        return self._ask(BashCall, op="rehearse", input=call, isQuiet=is_quiet)

    def run(self, call: BashInput) -> BashCall:
        """No rule binds this, so it is only for a command of our own."""
        return self._ask(BashCall, op="run", input=call)

    def confirm(self, question: str) -> bool:
        """Asks at the terminal."""
        return self._ask(bool, op="confirm", text=question)

    def _ask(self, kind: type[T], **question: Any) -> T:
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.connect(self._path)
                connection.sendall(json.dumps(msgspec.to_builtins(question)).encode() + b"\n")
                with connection.makefile("rb") as answers:
                    answer = json.loads(answers.readline())
            if isinstance(answer, dict) and "failure" in answer:
                raise ValueError(answer["failure"])
            return msgspec.convert(answer, kind)
        except (OSError, ValueError) as error:
            raise Refused(f"Claude Code did not say what its rules allow ({error}), so nothing was done") from None
