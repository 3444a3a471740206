"""A model's blocking wait, whose reply is the delivery of the results that it holds."""

import contextlib

from pitasks.broker import tasks
from pitasks.hosts.tools import arguments
from pitasks.hosts.tools.calls import Call, Reply
from pitasks.records.durations import parse_duration
from pitasks.records.errors import UnknownTask
from pitasks.records.results import Result
from pitasks.records.text import one_line, some_of
from pitasks.relay.messages import headline, result_text
from pitasks.relay.waiting import Mode, Waiting
from pitasks.task import Task
from pitasks.tasks.options import awaits_readiness

_MOST_NAMED = 20


def own_task(call: Call, id: str) -> Task:
    with contextlib.suppress(UnknownTask):
        details = tasks.look_at(call.session.broker, call.session.task(id.strip()).id)
        if details.state.session == call.session.id:
            return Task(call.session, details.state.id, details.result)
    raise UnknownTask(f"{one_line(id, 40)!r} is not the id or name of one task of this session; bg_status lists them")


def wait(call: Call, given: arguments.Wait) -> Reply:
    """Block until tasks end, and return their results. Use it only when you can't go on without them. A timeout stops
    nothing.
    """
    timeout = None if given.timeout is None else parse_duration(given.timeout, what="timeout", allow_zero=True)
    chosen = [own_task(call, id) for id in given.ids] or call.session.owed()
    if given.watch and not given.ids:
        up = [Task(call.session, one.id, one) for one in call.session.tasks() if one.persistent and not one.outcome]
        chosen += [task for task in up if "watch" in _details(call, [task])[0].about.options]
    if not chosen:
        return Reply("No result is pending.")
    return wait_for(call, chosen, _mode(call, chosen, given.watch), timeout=timeout, first=given.any)


def _mode(call: Call, chosen: list[Task], asks_for_lines: bool) -> Mode:
    """A server is not meant to end, so it is waited for until it is ready, and from then on until a watch line."""
    are_servers = all(task.record.persistent for task in chosen)
    if not (are_servers or asks_for_lines):
        return "take"
    found = _details(call, chosen)
    is_starting = any(awaits_readiness(one.about.options) and not one.state.ready for one in found)
    if any("watch" in one.about.options for one in found) and (asks_for_lines or not is_starting):
        return "take-watch"
    return "take-ready" if are_servers else "take"


def _details(call: Call, chosen: list[Task]) -> list[tasks.Details]:
    return list(filter(None, tasks.look(call.session.broker, [task.id for task in chosen])))


def wait_for(
    call: Call,
    chosen: list[Task],
    mode: Mode = "take",
    *,
    timeout: float | None = None,
    first: bool = False,
    pending: str = "Still running, and not stopped",
) -> Reply:
    with contextlib.ExitStack() as unless_handed_over:
        waiting = unless_handed_over.enter_context(call.session.waiting(chosen, mode, pingable=True))
        arrived = _collect(call, waiting, timeout, first)
        if call.cancellation.event.is_set():
            return Reply("The wait was cancelled. The tasks were not stopped.", is_error=True)
        in_order = [arrived[id] for id in dict.fromkeys(task.id for task in chosen) if id in arrived]
        reply = _reply(call, waiting, in_order, pending)
        reply.details = {"taskIds": [task.id for task in chosen]}
        if reply.results:
            reply.waiting = waiting
            unless_handed_over.pop_all()
        return reply


def _collect(call: Call, waiting: Waiting, timeout: float | None, first: bool) -> dict[str, Result]:
    arrived: dict[str, Result] = {}
    with call.cancellation.interrupting(waiting.interrupt), contextlib.suppress(TimeoutError):
        for results in waiting.rounds(timeout):
            arrived |= {result.id: result for result in results}
            if first or waiting.watched:
                break
    return arrived


def _reply(call: Call, waiting: Waiting, arrived: list[Result], pending: str) -> Reply:
    parts: list[str] = []
    held, left_out, room = [], [], call.room
    for result in arrived:
        text = _text(call, waiting, result)
        if parts and len(text) > room:
            left_out.append(result.id)
            continue
        parts.append(text)
        room -= len(text)
        if result.id in waiting.reserved:
            held.append(result)
    if left_out:
        parts.append(f"Also ended, with no room here: {some_of(left_out, _MOST_NAMED)}. Call bg_wait for them.")
    if waiting.pending:
        why = "A subagent has a question, in the message that follows. " * waiting.was_pinged
        parts.append(f"{why}{pending}: {some_of(waiting.pending, _MOST_NAMED)}.")
        looks = tasks.look(call.session.broker, list(waiting.pending)[:_MOST_NAMED]) if waiting.met_silence else []
        if away := [one.state.id for one in looks if one and one.result.unreachable_since]:
            parts.append(f"Unreachable until their worker is back: {some_of(away, _MOST_NAMED)}.")
    return Reply("\n\n".join(parts), results=held)


def _text(call: Call, waiting: Waiting, result: Result) -> str:
    if result.id in waiting.watched:
        return waiting.watched[result.id][1]
    if result.id in waiting.submitted:
        return f"{headline(result)} Its output was sent separately; bg_status with its id repeats it."
    if result.outcome:
        return result_text(result, "tools")
    return f"Ready. {result_text(Task(call.session, result.id).result())}"
