"""A workspace's set-up is a command like any other, so it gets a verdict of its own from the model's host."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pitasks.broker.fleet import queue_name
from pitasks.hosts.rules import Ruling
from pitasks.hosts.tools.calls import AsksAboutSetup, Call, as_typed, question
from pitasks.machine.identity import digest, this_machine
from pitasks.policy.sandbox.resolving import can_write, resolve
from pitasks.records.errors import Refused
from pitasks.records.setup import Permit
from pitasks.records.text import one_line
from pitasks.tasks import launch, setup
from pitasks.workspaces.project_file import NAME
from pitasks.workspaces.setup.plan import Step

# Most launches find their copy set up already, so a person who has allowed a step isn't asked again for each.
_allowed: dict[str, Ruling] = {}


def permit_setup(call: Call, options: Mapping[str, Any]) -> dict[str, Permit]:
    """`options` are the launch's, with those that hold it to its host. Raises if the project's own may not run."""
    on = options.get("on", call.session.default_queue)
    queue = queue_name(on) if on else this_machine().queue
    folder = Path(os.fsdecode(launch.directory(options["cwd"])))
    project, planned, _ = setup.plan(folder, launch.active_virtualenv(options.get("host_shell")), queue)
    own = planned.projects_step
    steps = [*(one.step for one in planned.installations if one.recipes), *filter(None, [own])]
    if not steps:
        return {}
    judge = _Judge(call, options, project.root, queue)
    permits = judge.permits(steps)
    if own and permits[own.key].refusal:
        permits[own.key] = judge.permit_within_sandbox(own) or permits[own.key]
        if refusal := permits[own.key].refusal:
            raise Refused(f"the `setup` in {NAME} may not run: {refusal}. Don't try another way round")
    return permits


class _Judge:
    def __init__(self, call: Call, options: Mapping[str, Any], root: Path, queue: str) -> None:
        self._call, self._root, self._queue, self._on = call, root, queue, options.get("on")
        self._is_sandboxed, self._must_leave = bool(options.get("host_sandbox")), False
        if sandbox := call.rules.sandbox():
            has_network = sandbox.network or options.get("network") is False
            is_enough = has_network and can_write(resolve([sandbox], os.path.expanduser("~")), str(root))
            self._must_leave = not (is_enough and self._is_sandboxed)

    def permits(self, steps: list[Step]) -> dict[str, Permit]:
        call, rulings = self._call, list(map(self._ruling, steps))
        asked = [(step, ruling) for step, ruling in zip(steps, rulings, strict=True) if ruling.action == "ask"]
        if asked and call.can_ask and call.allows_setup is None:
            reasons = ". ".join(dict.fromkeys(ruling.reason.rstrip(".") for _, ruling in asked))
            lines = [*[f"On {self._on}:"] * bool(self._on), *(self._line(step) for step, _ in asked)]
            raise AsksAboutSetup(question("set-up of the task's workspace", reasons, "\n".join(lines)))
        return {step.key: self._permit(step, ruling) for step, ruling in zip(steps, rulings, strict=True)}

    def permit_within_sandbox(self, step: Step) -> Permit | None:
        """The project's own command may need no more than the task has."""
        if not (self._must_leave and self._is_sandboxed):
            return None
        ruling = self._call.rules.on_command(self._line(step), unsandboxed=False).as_written()
        return Permit(sandbox="kept") if ruling.action == "allow" else None

    def _ruling(self, step: Step) -> Ruling:
        rules, line = self._call.rules, self._line(step)
        if earlier := _allowed.get(self._name(step)):
            return now if (now := rules.forbids(line)).action == "deny" else earlier
        ruling = rules.on_command(line, unsandboxed=self._must_leave).as_written()
        if self._must_leave and not self._is_sandboxed and ruling.action == "allow" and not ruling.unsandboxed:
            return Ruling("deny", "it may run only in the sandbox, which the task is outside")
        return ruling

    def _permit(self, step: Step, ruling: Ruling) -> Permit:
        reason = one_line(ruling.reason, 200).rstrip(".")
        if ruling.action == "deny":
            return Permit(f"the user's rules forbid it ({reason})")
        if ruling.action == "ask" and not self._call.allows_setup:
            return Permit("the user said no" if self._call.can_ask else f"nobody is here to confirm it ({reason})")
        if ruling.action == "ask" or ruling.is_deliberate:
            _allowed[self._name(step)] = ruling._replace(action="allow")
        return Permit(sandbox=("lifted" if ruling.unsandboxed else "kept") if self._is_sandboxed else None)

    def _line(self, step: Step) -> str:
        folder = self._root / step.folder
        cwd = self._call.cwd if Path(self._call.cwd).resolve() == folder else str(folder)
        return as_typed(self._call, step.line, {"cwd": cwd, "env": step.env})

    def _name(self, step: Step) -> str:
        session = self._call.session.caller.session
        return digest(session, bytes(self._root), self._queue, step.key, step.inputs, str(self._must_leave))
