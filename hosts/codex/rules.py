"""Codex's rules for one tool call: its sandbox, its rule files and its approval policy."""

import os
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from pitasks.agents.plan import Plan
from pitasks.hosts.codex.exec_policy import REQUIREMENTS, ExecPolicy, Match, removes_by_force
from pitasks.hosts.codex.install import OUT_OF_DATE, is_set_up
from pitasks.hosts.codex.profiles import Translation, sandbox_of
from pitasks.hosts.codex.settings import Settings
from pitasks.hosts.codex.shell import shell_variables
from pitasks.hosts.codex.thread import Thread
from pitasks.hosts.conversation import McpRequest
from pitasks.hosts.rules import HostRules, Ruling
from pitasks.records.errors import Refused
from pitasks.records.sandbox import Sandbox
from pitasks.records.shell import HostShell

_STRICTNESS = ("allow", "ask", "deny")
# What `as_typed` puts before a command, if it sets variables.
_WORD = r"""(?:[^\s'"]|'[^']*'|"'")*"""
_EXPORTS = re.compile(rf"(?:cd {_WORD} && )?(?:export {_WORD} && )+")


class CodexRules(HostRules):
    """Nothing is read until it is needed, since most calls run nothing."""

    def __init__(self, thread: Thread, request: McpRequest) -> None:
        self._thread, self._request = thread, request
        self._policy, self._profile = thread.approval_policy, thread.permissions(request)

    def sandbox(self) -> Sandbox | None:
        sandbox = self._translation.sandbox
        if sandbox is None:
            return None
        if not self._settings or self._settings.feature("network_proxy") or self._settings.requirements.get("network"):
            sandbox = replace(sandbox, network=False, unix_sockets=False)  # Only Codex's proxy knows the allowed hosts.
        if self._on_leaving(sandbox).action == "deny":
            return replace(sandbox, remedy="only the user can allow more, in Codex's permissions")
        return replace(sandbox, remedy="if that stopped it, call bg_run with `unsandboxed: true` to ask the user")

    def shell(self) -> HostShell | None:
        if not self._settings:
            return None
        variables = shell_variables(self._settings, self._thread.id, self._thread.codex.program)
        if not any(map(self._request.arguments.get, ("command", "rerun"))):
            # A login may drop the folder that has the agent programs.
            variables["PATH"] = os.pathsep.join(filter(None, [os.environ.get("PATH"), variables.get("PATH")]))
            return HostShell(variables=variables)
        if (sandbox := self.sandbox()) and not (sandbox.network or self._request.arguments.get("unsandboxed")):
            variables["CODEX_SANDBOX_NETWORK_DISABLED"] = "1"
        return HostShell(variables=variables | {"CODEX_THREAD_ID": self._thread.id})

    def has_rules(self) -> bool:
        if self._translation.sandbox or self._is_untrusted or any(self._doubts()) or not (settings := self._settings):
            return True
        return settings.feature("shell_tool") is False or ExecPolicy(self._thread.codex.program, settings).restricts

    def on_command(self, line: str, *, unsandboxed: bool) -> Ruling:
        if unsandboxed and self._policy == "never":
            return self._on_leaving(None)
        sandbox = self._translation.sandbox
        try:
            settings = self._thread.settings(self._request.cwd)
            if settings.feature("shell_tool") is False:
                return Ruling("deny", "Codex's shell tool is turned off")
            policy = ExecPolicy(self._thread.codex.program, settings)
            matches = policy.matches(line)
            # The `export` that stands for `env` would keep Codex from seeing the commands after it.
            if exports := _EXPORTS.match(line):
                matches += policy.matches(line[exports.end() :])
            rulings = [self._on_match(match) for match in matches]
            # Codex runs a line outside its sandbox if rules allow all of it, unless that would show a denied path.
            is_exempt = all(match.decision == "allow" for match in matches) and not (sandbox and sandbox.unreadable)
        except Refused as error:
            rulings, is_exempt = [Ruling("ask", str(error))], False
        if unsandboxed and sandbox and not is_exempt:
            rulings.append(self._on_leaving(sandbox))
        ruling = _strictest([*rulings, *self._doubts()])
        return ruling._replace(unsandboxed=unsandboxed or is_exempt, is_deliberate=is_exempt)

    def on_subagent(self, plan: Plan, cwd: str) -> Ruling:
        rulings = list(self._doubts())
        if self._is_untrusted:
            rulings.append(Ruling("ask", "Codex asks before each command here, and a subagent asks before none"))
        try:
            settings = self._thread.settings(self._request.cwd)
            if settings.feature("shell_tool") is False:
                rulings.append(Ruling("ask", "Codex's shell tool is turned off, and the subagent's is not"))
            if ExecPolicy(self._thread.codex.program, settings).restricts and not self._keeps_rules(plan, cwd):
                rulings.append(Ruling("ask", "Codex's rules forbid or ask about commands that the subagent could run"))
        except Refused as error:
            rulings.append(Ruling("ask", str(error)))
        return _strictest(rulings)

    def _keeps_rules(self, plan: Plan, cwd: str) -> bool:
        """Whether the subagent is a Codex that reads the same rule files."""
        assert self._settings
        projects = self._settings.projects
        in_each_project = all(Path(cwd).resolve().is_relative_to(project.resolve()) for project in projects)
        is_moved = bool(self._request.arguments.get("on") or (plan.workspace and projects))
        variables = shell_variables(self._settings, self._thread.id, self._thread.codex.program)
        has_same_home = all(variables.get(name) == os.environ.get(name) for name in ("HOME", "CODEX_HOME"))
        return plan.runner == "codex" and in_each_project and has_same_home and not is_moved

    def _on_match(self, match: Match) -> Ruling:
        if match.decision == "forbidden":
            return Ruling("deny", f"Codex forbids it ({match.why})")
        if match.decision == "prompt":
            return self._ask("rules", f"Codex asks first ({match.why})")
        if match.decision is None and removes_by_force(match.command):
            return self._ask("sandbox_approval", "Codex asks before `rm -f`")
        if match.decision is None and self._is_untrusted:
            return Ruling("ask", "Codex asks before each command here")
        return Ruling("allow")

    def _on_leaving(self, sandbox: Sandbox | None) -> Ruling:
        if sandbox and sandbox.unreadable:
            return Ruling("deny", "outside the sandbox it could read the paths that Codex denies")
        return self._ask("sandbox_approval", "Codex asks before a command runs outside its sandbox")

    def _ask(self, kind: str, reason: str) -> Ruling:
        if self._thread.may_ask(kind):
            return Ruling("ask", reason)
        return Ruling("deny", f"{reason}, and its approval policy allows no such question")

    def _doubts(self) -> Iterator[Ruling]:
        """What Codex may weigh, and pitasks can't."""
        doubts = [self._translation.doubt]
        if not is_set_up():
            doubts.append(OUT_OF_DATE)
        if self._policy is None:
            doubts.append("Codex keeps no log of this thread, so its approval policy is not known")
        if settings := self._settings:
            doubts += [f"A hook in {path} would check it in Codex's own shell" for path in settings.shell_hooks]
            if settings.requirements and not REQUIREMENTS.exists():
                doubts.append("Codex has an administrator's requirements, whose rules pitasks can't read")
        return (Ruling("ask", doubt) for doubt in doubts if doubt)

    @property
    def _is_untrusted(self) -> bool:
        if self._thread.is_unattended and not self._thread.rollout and self._settings and self._translation.sandbox:
            return self._settings.distrusts(self._request.cwd)
        return self._policy == "untrusted"

    @cached_property
    def _settings(self) -> Settings | None:
        try:
            return self._thread.settings(self._request.cwd)
        except Refused:
            return None

    @cached_property
    def _translation(self) -> Translation:
        try:
            return sandbox_of(self._profile or {}, self._request.cwd)
        except (LookupError, TypeError):
            return Translation(Sandbox(unix_sockets=False), "Codex does not show what its sandbox allows now")


def _strictest(rulings: list[Ruling]) -> Ruling:
    action = max(rulings, key=lambda ruling: _STRICTNESS.index(ruling.action), default=Ruling("allow")).action
    return Ruling(action, ". ".join(dict.fromkeys(ruling.reason for ruling in rulings if ruling.action == action)))
