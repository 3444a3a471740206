"""Makes a launch again from what was kept of it."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import msgspec

from pitasks.broker import maps, tasks
from pitasks.broker.connection import Broker
from pitasks.broker.stored import About
from pitasks.broker.tasks import Details
from pitasks.records.errors import BadInput, Refused
from pitasks.records.items import unspelt
from pitasks.records.sandbox import Sandbox
from pitasks.records.text import some_of
from pitasks.relay.waiting import Waiting
from pitasks.tasks import launch, mapping
from pitasks.tasks.launch import Command, LaunchContext, Mapped
from pitasks.tasks.options import FOR_COMMANDS, FOR_SUBAGENTS, RunOptions

# A worker that is in touch takes 8 s at most: 3 s of grace, and 5 s for SIGKILL to work.
_STOP_SECONDS = 15


@dataclass
class Rerun:
    earlier: Details
    # A subagent's is its prompt.
    work: Command | Mapped
    options: dict[str, Any]

    @property
    def variables_to_give(self) -> list[str]:
        """The names that the earlier launch set, whose values were not kept."""
        names = cast(list[str], self.earlier.about.options.get("env", []))
        return [name for name in names if name not in self.options.get("env", {})]

    def check(self) -> None:
        if names := self.variables_to_give:
            raise BadInput(f"the value of {some_of(names)} was not kept", "give it again with <<option:env>>")
        if self.earlier.about.options.get("input") and self.options.get("input") is None:
            raise BadInput("its input was not kept", "give it again from Python, as in task.rerun(input=...)")


def recall(broker: Broker, task_id: str, changes: Mapping[str, Any], *, failed: bool = False) -> Rerun | None:
    """None if only what `failed` is wanted, and nothing did. Any of `changes` takes the place of the earlier option."""
    earlier = tasks.look_at(broker, task_id)
    result, state, about = earlier
    if about.is_from_sandbox and not broker.address.is_limited:
        raise Refused(f"{task_id} was launched inside a sandbox or on an added machine", "launch it yourself")
    if not result.outcome and (failed or not result.persistent):
        raise Refused(f"{task_id} has not ended", "wait for it, or stop it")
    if failed and result.ok:
        return None
    cwd, command = _as_given(task_id, about)
    options: dict[str, Any] = {name: value for name, value in about.options.items() if name not in ("env", "input")}
    if sandbox := options.get("host_sandbox"):
        options["host_sandbox"] = msgspec.convert(sandbox, Sandbox)
    options |= {"cwd": cwd, "on": state.queue}
    changes = {name: value for name, value in changes.items() if value is not None and value not in ((), [], {})}
    if state.subagent and (unfit := sorted(changes.keys() & FOR_COMMANDS.keys() - FOR_SUBAGENTS.keys())):
        raise BadInput(f"<<option:{unfit[0]}>> is for a command, and {task_id} is a subagent")
    options |= changes
    pace: dict[str, Any] = {name: options.pop(name) for name in ("jobs", "max_fails") if name in options}
    if not (state.map or state.group):
        if pace:
            raise BadInput(f"<<option:{next(iter(pace))}>> is for a map, and {task_id} is not one")
        return Rerun(earlier, command, options)
    plan = state.map or tasks.look_at(broker, state.group or "").state.map
    assert plan
    items = maps.items_of(broker, task_id) if state.map else [unspelt(state.name)]
    if failed and state.map:
        done = {one.number for page in maps.ended_pages(broker, task_id) for one in page if one.reason == "completed"}
        items = [text for number, text in enumerate(items, 1) if number not in done]
    pace = {"jobs": plan.jobs, "max_fails": plan.max_fails} | pace
    return Rerun(earlier, mapping.mapped(command, items, shards=plan.shards or None, appends=False, **pace), options)


def _as_given(task_id: str, about: About) -> tuple[str, Command]:
    if not about.exact:
        if about.is_argv is None:
            raise Refused(f"{task_id} is from a version of pitasks that kept too little to run it again")
        return about.cwd, shlex.split(about.command) if about.is_argv else about.command
    cwd, *words = (os.fsdecode(unspelt(word)) for word in about.exact)
    if not words:
        raise Refused(f"the prompt of {task_id} was over 100 KiB, so it was not kept", "launch it anew")
    return cwd, words if about.is_argv else words[0]


def make_way(context: LaunchContext, rerun: Rerun, origin: str = "user") -> None:
    """The last step before the launch. A persistent task that is still up is stopped, and no message says so."""
    rerun.check()
    earlier = rerun.earlier.result
    if earlier.outcome:
        return
    # A launch that would be refused must not take the server down first.
    options = cast(RunOptions, {name: value for name, value in rerun.options.items() if name in FOR_COMMANDS})
    checked, _ = launch.check(context, rerun.work, options)
    if ports := options.get("forward"):
        from pitasks.tasks.forwarding import all_ports_of

        all_ports_of(ports)
    if checked.workspace:
        from pitasks.tasks import setup  # Slow to import, and few launches need it.

        setup.origin_of(context.broker, checked.spec, checked.setup)
        setup.plan(Path(os.fsdecode(checked.spec.cwd)), b"", checked.head.queue or "")
    with Waiting(context.broker, context.caller, [earlier.id]) as waiting:
        waiting.reserve()
        tasks.stop(context.broker, [earlier.id], origin=origin, why="it is being restarted")
        try:
            waiting.close(list(waiting.results(_STOP_SECONDS)))
        except TimeoutError:
            raise Refused(f"{earlier.id} was told to stop, and has not yet", "rerun it once it has") from None
