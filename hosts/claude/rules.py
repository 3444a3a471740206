"""Claude Code's rules. A line is judged by making the Bash call that the model could have made, short of running it."""

import os
import shlex
from collections.abc import MutableMapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from pitasks.agents.plan import Plan
from pitasks.hosts.claude import handing_down, sandbox, shell
from pitasks.hosts.claude.plugin import BashInput, Plugin
from pitasks.hosts.claude.settings import Facts
from pitasks.hosts.conversation import McpRequest
from pitasks.hosts.rules import HostRules, Ruling, UnknownRules
from pitasks.records.sandbox import Sandbox
from pitasks.records.shell import HostShell
from pitasks.records.text import one_line, plural

NO_PLUGIN = (
    "Claude Code has not loaded the pitasks plugin, so its rules and sandbox can't be applied, and each command needs "
    "the user's yes. To mend that, they can run `pitasks install claude`, leave hooks on, and restart Claude Code"
)
_ASSUMES_SANDBOX = "Auto-allowed with sandbox"
_TASK_CHARACTERS = 2000
# Whether a rehearsal is to open Claude Code's dialog.
_Asks = Literal["never", "maybe", "surely"]
_UNASKED = Ruling("ask", "Claude Code would ask about it")

# What `shell.report` gave for each of `shell.inputs`.
Shells = MutableMapping[str, HostShell]


class Caller(NamedTuple):
    can_ask: bool = False
    mode: str | None = None  # the permission mode, if a hook has told it
    is_nested: bool = False  # it is one of Claude Code's own subagents


def rules_for(request: McpRequest, caller: Caller, shells: Shells) -> HostRules:
    plugin = Plugin(request.id)
    return ClaudeRules(plugin, request, caller, shells) if plugin.is_listening() else UnknownRules(NO_PLUGIN)


class ClaudeRules(HostRules):
    def __init__(self, plugin: Plugin, request: McpRequest, caller: Caller, shells: Shells) -> None:
        self._plugin, self._request, self._caller, self._shells = plugin, request, caller, shells
        self._leaves_sandbox = False

    @cached_property
    def _facts(self) -> Facts:
        return self._plugin.facts()

    @cached_property
    def _has_sandbox(self) -> bool:
        """A program that starts Claude Code can turn it on without any setting."""
        return self._facts.merged.sandbox.enabled or shell.is_sandboxed(self._shell(unsandboxed=False))

    def sandbox(self) -> Sandbox | None:
        if not self._has_sandbox:
            return None
        return sandbox.translate(self._facts, self._request.cwd, shell.temporary_folder(self._shell(unsandboxed=False)))

    def shell(self) -> HostShell:
        return shell.without_proxy(self._shell(unsandboxed=self._leaves_sandbox))

    def _shell(self, *, unsandboxed: bool) -> HostShell:
        key = shell.inputs(self._facts, self._request.cwd, unsandboxed)
        if key not in self._shells:
            if not (found := shell.report(self._plugin, unsandboxed=unsandboxed)):
                return shell.fallback(self._facts)
            self._shells[key] = found
        return self._shells[key]

    def has_rules(self) -> bool:
        facts = self._facts
        hooks = [hook for hook in facts.merged.hooks.get("PreToolUse", ()) if "pitasks" not in str(hook)]
        restricts = hooks or any(any(facts.rules(kind)) for kind in ("deny", "ask")) or "Bash" not in facts.tools
        return bool(self._caller.mode != "bypassPermissions" or self._has_sandbox or restricts)

    def on_command(self, line: str, *, unsandboxed: bool) -> Ruling:
        return self._on_line(line, "Background task", unsandboxed)

    def on_commands(self, lines: Sequence[str], *, unsandboxed: bool) -> list[Ruling]:
        """Rules and hooks see each line by itself. Those that need a yes then go into one dialog."""
        title = plural(len(lines), "background task")
        rulings = [self._on_line(line, title, unsandboxed, "never") for line in lines]
        asked = [line for line, ruling in zip(lines, rulings, strict=True) if ruling is _UNASKED]
        if asked and all(ruling.action != "deny" for ruling in rulings):
            answer = self._on_line("\n".join(asked), title, unsandboxed, "surely")
            rulings = [answer if ruling is _UNASKED else ruling for ruling in rulings]
        self._leaves_sandbox = all(ruling.unsandboxed for ruling in rulings)
        return rulings

    def _on_line(self, line: str, title: str, unsandboxed: bool, asks: _Asks = "maybe") -> Ruling:
        is_excluded = sandbox.is_excluded(self._facts, line)
        may_leave = self._facts.merged.sandbox.allow_unsandboxed_commands
        if unsandboxed and not (may_leave or is_excluded) and self._has_sandbox:
            return Ruling("deny", "no command may leave Claude Code's sandbox, as allowUnsandboxedCommands is false")
        ruling = self._rehearse(line, title, leaving=unsandboxed or is_excluded, asks=asks)
        if ruling is _UNASKED:
            return ruling
        self._leaves_sandbox = ruling.unsandboxed and (is_excluded or may_leave) and self._has_sandbox
        return ruling._replace(unsandboxed=self._leaves_sandbox)

    def forbids(self, line: str) -> Ruling:
        verdict = self._plugin.check("Bash", command=line)
        return Ruling("deny", verdict.reason) if verdict.decision == "deny" and verdict.rule else Ruling("allow")

    def on_writes(self, paths: Sequence[str]) -> Ruling:
        has_rules = any(any(self._facts.rules(kind)) for kind in ("deny", "ask"))
        ruling = Ruling("allow")
        for path in paths if has_rules else ():
            verdict = self._plugin.check("Write", file_path=path, content="")
            if verdict.decision == "deny":
                return Ruling("deny", verdict.reason)
            if verdict.decision == "ask" and verdict.rule:
                ruling = Ruling("ask", f"The rule {verdict.rule} asks about {path}")
        return ruling

    def on_subagent(self, plan: Plan, cwd: str) -> Ruling:
        # Claude Code applies these rules as it starts an agent, and gives no verdict on them before.
        names = {"Agent", "Task", f"Agent({plan.agent})", f"Task({plan.agent})"}
        if rule := next((rule for rule, _ in self._facts.rules("deny") if rule in names), None):
            return Ruling("deny", f"the rule {rule} denies it")
        doubts = [f"the rule {rule} asks about it" for rule, _ in self._facts.rules("ask") if rule in names]
        doubts += ["it may have tools that the agent which asks for it lacks"] * self._caller.is_nested
        if plan.runner != "claude":
            return self._on_other_program(plan, cwd, doubts)
        mode = self._caller.mode or next(iter(self._facts.option("--permission-mode")), "default")
        doubts += handing_down.hand_down(plan, cwd, self._facts, mode, self._has_sandbox)
        # A subagent reads its own folder unasked, and with `edit` writes it too.
        for tool in ["Read", *["Write"] * (plan.permissions == "edit" or mode == "acceptEdits")]:
            if mode == "auto" and Path(cwd).resolve().is_relative_to(self._facts.root):
                continue  # The subagent gets the same classifier.
            file = {"file_path": os.path.join(cwd, "any-file")} | ({"content": ""} if tool == "Write" else {})
            if (verdict := self._plugin.check(tool, **file)).decision == "deny":
                return Ruling("deny", verdict.reason)
            doubts += [f"this session may not {tool.lower()} in {cwd} unasked"] * (verdict.decision == "ask")
        return Ruling("ask" if doubts else "allow", "; ".join(doubts))

    def _on_other_program(self, plan: Plan, cwd: str, doubts: list[str]) -> Ruling:
        """It knows nothing of Claude Code's rules, so it counts as the command that would start it."""
        line = f"cd {shlex.quote(cwd)} && " * (cwd != self._request.cwd)
        line += shlex.join([plan.runner, one_line(plan.prompt, _TASK_CHARACTERS)])
        if limits := handing_down.limits_of(self._facts):
            doubts.append(f"{plan.runner} would not be held to {limits}")
        if not doubts:
            return self._rehearse(line, f"Subagent {plan.agent}", leaving=False).as_written()
        forbidden = self.forbids(line)
        return forbidden if forbidden.action == "deny" else Ruling("ask", "; ".join(doubts))

    def _rehearse(self, line: str, title: str, *, leaving: bool, asks: _Asks = "maybe") -> Ruling:
        place = self._request.arguments.get("on")
        description = f"pitasks: {title}" + f", on {one_line(str(place), 80)}" * bool(place)
        if self._request.name == "cron_manage":
            description += ", run again and again by a schedule"
        call = self._plugin.rehearse(BashInput(line, description, leaving), is_quiet=asks == "never")
        decision = call.verdict and call.verdict.decision
        # Joined, one line's open quote could hide the next, so only an answer counts for them.
        if (asks, decision, bool(call.allowed)) in (("never", "ask", False), ("surely", "allow", True)):
            return _UNASKED
        if call.verdict and call.allowed:
            leaves = leaving and call.allowed.dangerously_disable_sandbox
            rewritten = call.allowed.command if call.allowed.command != line else None
            is_deliberate = call.verdict.decision == "ask" or call.verdict.rule not in ("", "Bash", "Bash(*)")
            return Ruling("allow", "", leaves and _ASSUMES_SANDBOX not in call.verdict.reason, rewritten, is_deliberate)
        # Claude Code has asked whoever there is, so this question is only ever shown as the reason for a refusal.
        is_unanswered = decision == "ask" and not self._caller.can_ask
        return Ruling("ask" if is_unanswered else "deny", call.refusal or "Claude Code gave no verdict")
