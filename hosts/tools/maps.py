"""`bg_run` for many items, and for what was launched before. The host's rules judge every command that will run."""

import os
import shlex
from typing import Any, cast

from pitasks.broker import maps
from pitasks.broker.fleet import queue_label
from pitasks.hosts.tools import arguments
from pitasks.hosts.tools.calls import Call
from pitasks.hosts.tools.permission import permit_command, permit_commands
from pitasks.hosts.tools.waits import own_task
from pitasks.records import limits
from pitasks.records.errors import BadInput, Refused
from pitasks.records.placeholders import filled
from pitasks.task import Task, handle, launch_again
from pitasks.tasks import launch
from pitasks.tasks.launch import Command, Mapped
from pitasks.tasks.mapping import mapped
from pitasks.tasks.options import RunOptions
from pitasks.tasks.rerunning import recall


def launch_map(call: Call, command: str, given: arguments.RunCommand, options: dict[str, Any]) -> Task:
    if given.items and given.shards:
        raise BadInput("a map runs over `items` or over `shards`", "give one of the two")
    work = mapped(command, given.items or None, shards=given.shards or None, **_pace(given))
    options |= _permit_items(call, work, options, given.unsandboxed)
    record, is_served = launch.start(call.session, work, cast(RunOptions, options))
    return handle(call.session, record.id, record, is_served)


def rerun(call: Call, given: arguments.RunCommand, options: dict[str, Any]) -> tuple[Task, dict[str, Any]]:
    """Returns the new task, and the options that it has."""
    if given.command or given.items or given.shards:
        raise BadInput("`rerun` runs the earlier command and items", "leave out either it or those")
    earlier = own_task(call, given.rerun)
    if earlier.record.kind == "subagent":
        raise BadInput("`rerun` is for commands", "launch a subagent again with the subagent tool")
    changes = {name: value for name, value in options.items() if name != "cwd" or getattr(given, name)}
    again = recall(call.session.broker, earlier.id, changes | _pace(given), failed=given.failed)
    if again is None:
        raise Refused(f"{earlier.id} completed, so nothing failed", "leave out `failed` to run all of it again")
    again.check()
    judged = again.options | {"on": queue_label(again.options["on"]) != "here" and again.options["on"]}
    if isinstance(again.work, Mapped):
        again.options |= _permit_items(call, again.work, judged, given.unsandboxed)
    else:
        again.work, held_to = permit_command(call, _as_line(again.work), judged, given.unsandboxed)
        again.options |= held_to
    return launch_again(call.session, again, "orchestrator"), again.options


def _pace(given: arguments.RunCommand) -> dict[str, Any]:
    return {"jobs": given.jobs or None, "max_fails": given.max_fails or None}


def _as_line(command: Command) -> str:
    return command if isinstance(command, str) else shlex.join(map(os.fsdecode, command))


def _permit_items(call: Call, work: Mapped, options: dict[str, Any], unsandboxed: bool) -> dict[str, Any]:
    if work.plan.total > limits.MODEL_ITEMS:
        cause = f"the user's rules judge each item's command, so a map may have {limits.MODEL_ITEMS:,} items at most"
        raise BadInput(cause, "give each item more to do")
    words, commands = launch.words_of(work.command), []
    for item in maps.unpacked(work.items):
        given = list(map(os.fsdecode, filled(words, work.quotings, item, work.plan.shards)))
        line = _as_line(given[0] if isinstance(work.command, str) else given)
        names_it = "PITASKS_ITEM" in line
        commands.append(f"export PITASKS_ITEM={shlex.quote(os.fsdecode(item))} && {line}" if names_it else line)
    return permit_commands(call, list(dict.fromkeys(commands)), options, unsandboxed)
