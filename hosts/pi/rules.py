"""pi's rules: which tools are on, and what its extensions do to a call. It has no sandbox of its own."""

import os
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec import Struct

from pitasks.agents.plan import Plan
from pitasks.agents.tools import Restriction
from pitasks.hosts.pi.runner import CONFINED
from pitasks.hosts.rules import HostRules, Ruling, UnknownRules
from pitasks.hosts.tools.calls import NeedsConfirmation, is_child
from pitasks.records.shell import HostShell

_MAIN_TOOLS = ("bash", "edit", "write", "read")
# These are off by default, and can do nothing that `read` can't.
_LOOKING_TOOLS = ("grep", "find", "ls")
_ROUTING_TOOLS = ("codemode", "tool_search")


class Extension(Struct, rename="camel"):
    path: str
    events: list[str]
    tools: list[str]
    has_controls: bool  # slash commands or keys
    flags: dict[str, str | bool]

    @property
    def is_gate(self) -> bool:
        return "tool_call" in self.events and "pitasks" not in self.events and not self.path.startswith("builtin:")

    @property
    def can_be_copied(self) -> bool:
        """Whether loading it again gives the same gate. One that can be switched, as plan mode can, may not."""
        return os.path.isabs(self.path) and not (self.has_controls or self.tools)


class Shell(Struct):
    path: str
    prefix: str
    variables: dict[str, str]


class Verdict(Struct):
    line: str
    blocked: bool
    reason: str
    runs: str  # the line, as the gates left it


class Limits(Struct):
    """What limits.js finds at the start of a call."""

    sources: dict[str, str]  # where each tool comes from
    usable: list[str]
    extensions: list[Extension] | None
    shell: Shell
    verdicts: list[Verdict]


class NeedsVerdict(NeedsConfirmation):
    """Nothing was done. Put these lines before the gates, and call again with their verdicts."""

    def __init__(self, lines: list[str]) -> None:
        super().__init__("\n".join(lines))
        self.lines = lines


def rules_for(limits: Limits | None, cwd: str) -> HostRules:
    if limits is None:
        return UnknownRules("pi is running the extension of an earlier pitasks, until you type /reload")
    if limits.extensions is None:
        return UnknownRules("this version of pi does not show pitasks what its extensions allow")
    return PiRules(limits, limits.extensions, cwd)


class PiRules(HostRules):
    def __init__(self, limits: Limits, extensions: list[Extension], cwd: str) -> None:
        self._limits, self._cwd = limits, cwd
        self._verdicts = {verdict.line: verdict for verdict in limits.verdicts}
        self._gates = [extension for extension in extensions if extension.is_gate]
        known = {*_MAIN_TOOLS, *limits.sources, *(name for extension in extensions for name in extension.tools)}
        self._off = sorted(known - {*limits.usable, *_LOOKING_TOOLS, *_ROUTING_TOOLS})
        # An agent's own list of tools may name bg_run in place of bash.
        has_only_tasks = is_child() and "bash" not in limits.sources and "bg_run" in limits.usable
        self._has_shell = "bash" in limits.usable or has_only_tasks

    def shell(self) -> HostShell:
        shell = self._limits.shell
        return HostShell(variables=shell.variables, argv=(os.path.expanduser(shell.path), "-c"), prelude=shell.prefix)

    def has_rules(self) -> bool:
        return bool(self._gates or not self._has_shell or self._replacement("bash"))

    def on_command(self, line: str, *, unsandboxed: bool) -> Ruling:
        if not self._has_shell:
            return Ruling("deny", "pi's bash tool is turned off")
        verdict = self._verdict(line)
        if verdict.blocked:
            return Ruling("deny", verdict.reason or "one of pi's extensions blocked it")
        doubt = self._replacement("bash")
        return Ruling("ask" if doubt else "allow", doubt, rewritten=verdict.runs if verdict.runs != line else None)

    def on_commands(self, lines: Sequence[str], *, unsandboxed: bool) -> list[Ruling]:
        if self._gates and self._has_shell and (unjudged := [line for line in lines if line not in self._verdicts]):
            raise NeedsVerdict(unjudged)
        return super().on_commands(lines, unsandboxed=unsandboxed)

    def on_subagent(self, plan: Plan, cwd: str) -> Ruling:
        doubts = list(map(self._replacement, _MAIN_TOOLS))
        if plan.runner == "pi":
            self._hand_down(plan)
            # A gate may go by the folder that pi was started in.
            is_within = Path(cwd).resolve().is_relative_to(Path(self._cwd).resolve())
            lost = [gate for gate in self._gates if not (is_within and gate.can_be_copied)]
        else:
            doubts += [f"pi's {name} tool is off, and the subagent's is not" for name in self._main_tools_off()]
            lost = self._gates
        doubts += [f"the subagent may not be held to {gate.path} as this session is" for gate in lost]
        reason = "; ".join(filter(None, doubts))
        return Ruling("ask" if reason else "allow", reason)

    def _verdict(self, line: str) -> Verdict:
        if not self._gates:
            return Verdict(line, blocked=False, reason="", runs=line)
        if line not in self._verdicts:
            raise NeedsVerdict([line])
        return self._verdicts[line]

    def _replacement(self, tool: str) -> str:
        source = self._limits.sources.get(tool, CONFINED)
        if source in (f"builtin:{tool}", CONFINED):
            return ""
        return f"{source} replaces pi's {tool} tool, and a task would run outside any limits that it sets"

    def _main_tools_off(self) -> list[str]:
        return [name for name in _MAIN_TOOLS if name in self._off]

    def _hand_down(self, plan: Plan) -> None:
        """Gives a pi child this session's gates, and no tool that this session lacks."""
        gates = [gate for gate in self._gates if os.path.isabs(gate.path)]
        plan.extensions = tuple(_from_home(gate.path) for gate in gates)
        plan.flags = {name: value for gate in gates for name, value in gate.flags.items() if value is not False}
        wanted, denied = plan.tools
        # The child may load tools that this session never heard of, and they may be shells.
        if self._gates or self._main_tools_off():
            names = [*self._limits.usable, "caller_ping"]
            if wanted is not None:
                names += _LOOKING_TOOLS * ("read" in names or "bash" in names)
                names = [name for name in names if any(fnmatchcase(name, pattern) for pattern in wanted)]
            wanted = tuple(dict.fromkeys(names))
        shells = () if self._has_shell else ("bg_run",)
        plan.tools = Restriction(wanted, tuple(dict.fromkeys([*denied, *self._off, *shells])))


def _from_home(path: str) -> str:
    """Another machine has its own home folder."""
    return str("~" / Path(path).relative_to(Path.home())) if Path(path).is_relative_to(Path.home()) else path
