"""Whether a model may run something. The host's rules decide, and the guard stands in where they say nothing."""

import os
import shlex
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pitasks.agents.plan import Plan
from pitasks.hosts.rules import Ruling
from pitasks.hosts.tools.calls import Call, NeedsConfirmation, as_typed, is_child, question
from pitasks.hosts.tools.setup_permission import permit_setup
from pitasks.machine.identity import project_root
from pitasks.policy.guard import judge
from pitasks.records import limits
from pitasks.records.errors import BadInput, Refused
from pitasks.records.setup import Permit
from pitasks.records.text import one_line
from pitasks.workspaces.copies import Copy


class _Judged(NamedTuple):
    line: str
    ruling: Ruling
    # What the guard is to read, from the task's own directory.
    written: list[str]


def permit_command(
    call: Call, command: str, options: Mapping[str, Any], unsandboxed: bool = False
) -> tuple[str, dict[str, Any]]:
    """Returns what to run, and the launch options that hold it to its host's limits. Raises unless it may run."""
    if len(command) > 2 * limits.COMMAND_BYTES:  # The launch refuses it, without the time that reading it would take.
        return command, {}
    line = as_typed(call, command, options)
    ruling = call.rules.on_command(line, unsandboxed=unsandboxed)
    written = [as_typed(call, command, {**options, "cwd": call.cwd})]
    if ruling.rewritten is not None:
        if options.get("workspace") and options["cwd"] != call.cwd:  # The line's `cd` would lead out of the workspace.
            raise BadInput("the host rewrites this command, so put a relative `cd` in it and leave out `cwd`")
        line = command = ruling.rewritten
        written.append(line)
    return command, _held_to(call, options, [_Judged(line, ruling, written)])


def permit_commands(
    call: Call, commands: Sequence[str], options: Mapping[str, Any], unsandboxed: bool
) -> dict[str, Any]:
    """The same for those of a map, which run as they are written or not at all."""
    lines = [as_typed(call, command, options) for command in commands]
    rulings = call.rules.on_commands(lines, unsandboxed=unsandboxed)
    judged = [
        _Judged(line, ruling.as_written(), [as_typed(call, command, {**options, "cwd": call.cwd})])
        for command, line, ruling in zip(commands, lines, rulings, strict=True)
    ]
    return _held_to(call, options, judged)


def _held_to(call: Call, options: Mapping[str, Any], judged: Sequence[_Judged]) -> dict[str, Any]:
    disposable = bool(options.get("workspace"))
    sandbox = None if judged and all(one.ruling.unsandboxed for one in judged) else call.rules.sandbox()
    doubts = [_on_workspace(call, options["cwd"])] if sandbox and disposable else []
    rulings, shown = [], []
    for line, ruling, written in judged:
        guarding = partial(ask_guard, call, is_sandboxed=bool(sandbox), disposable=disposable)
        its = [ruling, *(guarding(one, options["cwd"], ruling) for one in written), *doubts]
        if len(judged) > 1 and ruling.action == "deny":
            its[0] = ruling._replace(reason=f"`{one_line(line, 200)}`: {ruling.reason}")
        rulings += its
        shown += [line] * any(one.action != "allow" for one in its)
    enforce(call, "command", "\n".join([f"On {options['on']}:", *shown] if options.get("on") else shown), *rulings)
    guarded = any(_needs_guard(call, one.ruling, is_sandboxed=bool(sandbox)) for one in judged)
    held_to = {"host_sandbox": sandbox, "host_shell": call.rules.shell(), "guarded": guarded}
    return held_to | {"host_permits": permit_setup(call, {**options, **held_to}) if disposable else {}}


def permit_subagents(
    call: Call, shown: str, options: Mapping[str, Any] | None = None, unsandboxed: bool = False
) -> dict[str, Any]:
    """The launch options that put each plan before the host, and hold the subagent to its limits."""
    sandbox, leaving = call.rules.sandbox(), []
    if sandbox and unsandboxed:
        leaving = [call.rules.on_command(shlex.join(["pitasks", "agent", shown]), unsandboxed=True).as_written()]
        sandbox = None if leaving[0].unsandboxed else sandbox
    options, permits = options or {}, dict[str, Permit]()
    env = options.get("env")
    held_to = {"host_sandbox": sandbox, "host_shell": call.rules.shell(), "host_permits": permits}

    def review(plan: Plan, cwd: str) -> None:
        line = as_typed(call, plan.command or plan.runner, {"cwd": cwd, "env": env})
        if plan.command:
            rulings = [call.rules.on_command(line, unsandboxed=False)]
            plan.command = rulings[0].rewritten or plan.command
        else:
            rulings = [call.rules.on_subagent(plan, cwd)]
            if env:  # A variable can make the program run anything, and the program has more than its tools do.
                rulings.append(call.rules.on_command(line, unsandboxed=sandbox is not None))
        if sandbox and plan.workspace:
            rulings.append(_on_workspace(call, cwd))
        enforce(call, "subagent", f"{plan.agent}: {line}\n{shown}", *leaving, *rulings)
        if plan.workspace and not permits:  # The steps of one launch share a directory.
            permits.update(permit_setup(call, {**options, **held_to, "cwd": cwd}))

    return held_to | {"review": review}


def _on_workspace(call: Call, cwd: str) -> Ruling:
    """Git copies it outside the sandbox, and would obey the settings of a repository that the model had made."""
    start, root = Path(cwd).expanduser().resolve(), project_root(call.cwd)
    # Git takes any folder with a HEAD for a repository.
    between = [folder for folder in (start, *start.parents) if root in folder.parents]
    if project_root(start) == root and not any((folder / "HEAD").exists() for folder in between):
        return Ruling("allow")
    return Ruling("ask", "Its workspace is copied from another repository than this project, outside the sandbox")


def _needs_guard(call: Call, ruling: Ruling, *, is_sandboxed: bool) -> bool:
    """Not where the host, or the person, has already decided."""
    return not (call.confirmed or is_sandboxed or ruling.is_deliberate)


def ask_guard(
    call: Call, command: str, cwd: str, ruling: Ruling, *, is_sandboxed: bool, disposable: bool = False
) -> Ruling:
    """`ruling` is the host's on the same command, and `is_sandboxed` says whether that runs in the host's sandbox."""
    if not _needs_guard(call, ruling, is_sandboxed=is_sandboxed):
        return Ruling("allow")
    folder, shell = os.path.expanduser(cwd), call.rules.shell()
    # A subagent may be working in a workspace of its own.
    disposable |= bool(is_child() and Copy.around(Path(call.cwd)) and project_root(folder) == project_root(call.cwd))
    variables = shell.variables if shell else None
    verdict = judge(command, folder, project=call.cwd, disposable=disposable, environment=variables)
    return Ruling("allow") if verdict.action == "allow" else Ruling("ask", f"The guard found: {verdict.reason}")


def enforce(call: Call, what: str, shown: str, *rulings: Ruling) -> None:
    """A person's yes answers a question, and never overrules a denial."""
    if denials := [ruling.reason.rstrip(".") for ruling in rulings if ruling.action == "deny"]:
        raise Refused(f"the user's rules forbid this {what}: {denials[0]}. Don't try another way round")
    reasons = ". ".join(dict.fromkeys(ruling.reason.rstrip(".") for ruling in rulings if ruling.action == "ask"))
    if call.confirmed or all(ruling.action == "allow" for ruling in rulings):
        return
    if not call.can_ask:
        raise Refused(f"blocked, as nobody is here to confirm it. {reasons}. Ask the user to run it")
    raise NeedsConfirmation(question(what, reasons, shown))
