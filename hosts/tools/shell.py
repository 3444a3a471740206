"""The tools that launch, look at and stop tasks."""

import os
import time
from typing import Any

from pitasks.broker.queues import standings
from pitasks.hosts.tools import arguments, maps
from pitasks.hosts.tools.calls import Call, Reply
from pitasks.hosts.tools.permission import permit_command
from pitasks.hosts.tools.waits import own_task, wait_for
from pitasks.records.durations import format_duration
from pitasks.records.errors import BadInput
from pitasks.records.results import Record
from pitasks.relay.messages import headline, result_text, task_label, wrapped
from pitasks.relay.waiting import Mode
from pitasks.task import Task
from pitasks.tasks.options import FOR_COMMANDS, Duration, Option, Whole, awaits_readiness
from pitasks.tasks.terminals import has_terminal

_MOST_ENDED_LISTED = 15
_MOST_LISTED = 60
_LAST_LINES, _LAST_CHARACTERS = 10, 1500
_KILL_SECONDS = 10


def launch_options(call: Call, given: arguments.Arguments, table: dict[str, Option]) -> dict[str, Any]:
    """Models fill in options that they don't mean to use, so an empty text or a duration of 0 counts as left out."""
    values = {name: getattr(given, name) for name, option in table.items() if option.models}
    chosen = {
        name: value
        for name, value in values.items()
        if value not in (None, "") and (value or table[name].type not in (Duration, Whole))
    }
    if source := chosen.get("from_"):
        chosen |= {"from_": own_task(call, source), "workspace": True}
    cwd = chosen.get("cwd", call.cwd)
    return chosen | {
        "cwd": cwd if cwd.startswith("~") else os.path.join(call.cwd, cwd),  # Whose home depends on where it runs.
        "after": [own_task(call, id) for id in chosen.get("after", ())],
        "tool_call_id": call.id,
        "parent_tool_call_id": call.parent_id,
    }


def launched(call: Call, started: list[Task], note: str | None = None) -> Reply:
    """Says what was launched, and how the results will come."""
    lines = [f"Launched {task_label(task.id, task.record.name)}." for task in started]
    if len(started) == 1 and started[0].record.status == "terminal":  # its key had been used
        lines = [f"Already done. {result_text(started[0].result(), 'tools')}"]
    elif len(started) == 1 and started[0].record.outcome:  # likewise, or what it was to start after has failed
        lines = [headline(started[0].result()), _how_results_come(call, started[0].record)]
    elif started:
        lines.append(_how_results_come(call, started[0].record))
    notice = started[0].notice if started else None
    return Reply("\n".join(filter(None, [*lines, note, notice])), details=ids_of(started))


def ids_of(started: list[Task]) -> dict[str, Any]:
    return {"taskIds": [task.id for task in started]} | ({"taskId": started[0].id} if len(started) == 1 else {})


def _how_results_come(call: Call, record: Record) -> str:
    if not record.delivers:
        return "No result will be sent."
    if record.outcome:
        return "Its result is on its way; bg_wait gives it now."
    if record.persistent:
        return "bg_kill stops it. You will be told if it ends."
    if not record.triggers_run:
        return "The result will come with a later turn, and won't wake you."
    if call.wakes:
        return "The result will come as a message and wake you. Don't poll: do other work, or end your turn."
    return "Don't poll: do other work, then call bg_wait before you end your turn, as nothing here can wake you."


def run(call: Call, given: arguments.RunCommand) -> Reply:
    """Run a bash command in the background; returns its id at once. Use it for anything slow: builds, tests, servers.
    The result comes to you by itself. Never poll or sleep for it.
    """
    options = launch_options(call, given, FOR_COMMANDS)
    if given.wait and not (given.rerun or _wait_mode(options)):
        raise BadInput("a persistent task is not meant to end, so `wait` needs a `ready` pattern or a `ready_port`")
    if options.get("notify") is False:
        options["wake"] = False
    if given.rerun:
        task, options = maps.rerun(call, given, options)
    elif given.command is None:
        raise BadInput("missing required field `command`")
    elif given.items or given.shards:
        task = maps.launch_map(call, given.command, given, options)
    else:
        command, held_to = permit_command(call, given.command, options, given.unsandboxed)
        task = call.session.run(command, **options, **held_to)
    if given.wait and not task.notice and (mode := _wait_mode(options)):
        return wait_for(call, [task], mode)
    return launched(call, [task])


def _wait_mode(options: dict[str, Any]) -> Mode | None:
    """None for a server that gives no sign to wait for."""
    if awaits_readiness(options):
        return "take-ready"
    return "take" if not options.get("persistent") else "take-watch" if "watch" in options else None


def status(call: Call, given: arguments.Status) -> Reply:
    """List this session's tasks, or show one. Not for polling."""
    if given.id:
        task = own_task(call, given.id)
        result = (details := task.details()).result
        if result.status == "terminal":
            return Reply(result_text(result, "tools"), details=ids_of([task]))
        text = f"{headline(result)} {task.notice or _how_results_come(call, result)}"
        if not task.notice and (standing := standings(call.session.broker, [task.id]).get(task.id)):
            text = f"{text} It waits for: {standing.brief}."
        if result.state == "running" and has_terminal(details):
            text = wrapped(f"{text} Its screen:", result.output)
        elif not result.outcome and result.output:
            last = result.output.rstrip("\n")[-_LAST_CHARACTERS:].split("\n")[-_LAST_LINES:]
            text = wrapped(f"{text} Its last lines:", "\n".join(last))
        return Reply(text, details=ids_of([task]))
    records = call.session.tasks()
    ended = [record for record in records if record.status == "terminal"][-_MOST_ENDED_LISTED:]
    shown = [*ended, *(record for record in records if record.status != "terminal")][-_MOST_LISTED:]
    hidden = [f"({len(records) - len(shown)} earlier tasks are not shown.)"] * (len(records) > len(shown))
    return Reply("\n".join([*hidden, *map(_row, shown)]) or "This session has no tasks.")


def _row(record: Record) -> str:
    facts = [record.state]
    if record.started_at:
        facts.append(format_duration(max(0, ((record.ended_at or time.time() * 1000) - record.started_at) / 1000)))
    facts += ["persistent"] * record.persistent + ["result on its way"] * (record.status == "completing")
    return f"{task_label(record.id, record.name)}: {', '.join(facts)}"


def kill(call: Call, given: arguments.Kill) -> Reply:
    """Stop a task or subagent and all that it started. id may be "all"."""
    if given.id == "all":
        stopped = call.session.kill_all("orchestrator")
    elif (task := own_task(call, given.id)).kill("orchestrator"):
        stopped = [task]
    else:
        return Reply(f"It had already ended. {headline(task.result())}")
    # The results go in the reply, so that a model is not woken to hear of its own kill.
    pending = "Told to stop, and not yet ended"
    return wait_for(call, stopped, timeout=_KILL_SECONDS, pending=pending) if stopped else Reply("No task is running.")
