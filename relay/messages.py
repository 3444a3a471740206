"""Messages: their stored envelope, and the text that a model reads."""

import signal
from collections.abc import Callable
from typing import Any, Literal

import msgspec

from pitasks.broker.mail import StoredMessage
from pitasks.broker.stored import DeliveryState as DeliveryState
from pitasks.machine.identity import this_machine
from pitasks.records.durations import format_duration
from pitasks.records.results import Goal, Intent, Result, as_it_really_ended, as_json, decode_result, own_output
from pitasks.records.states import KILL_LABEL
from pitasks.records.text import for_model, one_line, some_of

MessageType = Literal["background-task-notification", "subagent_result", "subagent_ping", "task_event", "peer_message"]

Reader = Literal["tools", "shell"]
_HOW_TO_READ = {"tools": "bg_logs id={id} start={first}", "shell": "pitasks logs {id} --lines {first}-{last}"}


class Envelope(msgspec.Struct, kw_only=True, rename="camel", omit_defaults=True):
    """What a sender stores. A result's text is made from the result when it is read."""

    type: MessageType
    task_id: str | None = None
    intent: Intent
    wake: bool
    goal: Goal | None = None
    text: str = ""
    details: dict[str, Any] = {}


class Message(msgspec.Struct, kw_only=True):
    """One message for a session. Its `id` stays the same however often it is handed out."""

    id: str
    type: str
    task_id: str | None = None
    text: str = ""
    details: dict[str, Any] = {}
    intent: Intent = "nextTurn"
    wake: bool = False
    goal: Goal | None = None
    result: Result | None = None
    state: DeliveryState = "waiting"
    why: str | None = None
    drops: int = 0
    # Set by a look: a blocking wait has it.
    reserved: bool = False
    # Its stream entry, which starts with the time at which it was sent.
    entry: str = ""
    acknowledge: Callable[[list[str]], object] | None = None

    def ack(self) -> None:
        """Call this once the message is in your conversation. Until then it may be handed out again."""
        if self.acknowledge:
            self.acknowledge([self.id])

    @property
    def sent_at(self) -> int:
        return int(self.entry.partition("-")[0] or 0)


def as_delivered(result: Result) -> Result:
    """Looks at which files have changed under a workspace's result, since its reader may take it to be about them."""
    if result.changed_files is not None or (result.items and result.outcome):
        from pitasks.workspaces import launches  # Slow to import, and few results need it.

        result.changed_since = launches.changed_since(result.id) or None
    return result


def decode_message(stored: StoredMessage, *, is_delivery: bool = False) -> Message:
    """One that can't be read comes back in the state `undecodable`, with the cause."""
    progress, result = stored.progress, stored.result
    message = Message(id=stored.id, type="unknown", entry=progress.entry, drops=progress.drops)
    try:
        sent = msgspec.json.decode(stored.envelope, type=Envelope)
        if progress.role == "result" and result is None:
            raise ValueError("its task has expired")
        message.result = decode_result(result) if result else None
    except ValueError as error:
        message.state, message.why = "undecodable", one_line(str(error))
        return message
    message.type, message.task_id, message.goal = sent.type, sent.task_id, sent.goal
    message.state, message.why, message.reserved = progress.state, progress.why, progress.reserved
    message.intent = progress.intent or sent.intent
    message.wake = sent.wake and message.intent != "nextTurn"
    if message.result and is_delivery:
        as_delivered(message.result)
    message.text = result_text(message.result) if message.result else sent.text
    message.details = {**sent.details, **({"taskId": sent.task_id} if sent.task_id else {})}
    if message.result:
        message.details["result"] = {**as_json(message.result), "output": None}
        for long in ("highlights", "lateEnding", "changedSince"):
            message.details["result"].pop(long, None)
    if progress.hops:
        message.details["hops"] = progress.hops
    return message


def wrapped(headline: str, body: str, tag: Literal["task-output", "peer-message"] = "task-output") -> str:
    """Our own line, then someone else's text in a wrapper that it can't close."""
    body = for_model(body).strip("\n")
    return f"{headline}\n<{tag}>\n{body}\n</{tag}>" if body else headline


def unwrapped(text: str) -> str:
    """The task's own text, from what `wrapped` gave."""
    return text.partition("\n")[2].removeprefix("<task-output>\n").removesuffix("\n</task-output>")


def quoted(name: str, width: int) -> str:
    return msgspec.json.encode(one_line(name, width)).decode()


def task_label(task_id: str, name: str) -> str:
    noun = {"a": "subagent", "m": "map"}.get(task_id[:1], "task")
    return f"{noun} {task_id} {quoted(name, 80)}"


def result_text(result: Result, reader: Reader | None = None) -> str:
    """A result, or a result so far, as a model reads it. By default its reader is whoever launched it."""
    reader = reader or ("shell" if result.launched_by == "command" else "tools")
    return wrapped(headline(result), shown_output(result, reader))


def shown_output(result: Result, reader: Reader) -> str:
    """All of the output or, if that is long, its highlights. Each gap says how its lines are read."""
    if result.item_count and reader == "tools":
        return f"{own_output(result)}[bg_logs has the items' output: id={result.id}, or id={result.id}.N for one]"
    rows, expected, result = [], 1, as_it_really_ended(result) or result
    for number, text in result.highlights or ():
        if number > expected:
            call = _HOW_TO_READ[reader].format(id=result.id, first=expected, last=number - 1)
            rows.append(f"[… lines {expected} to {number - 1}: {call}]")
        rows.append(f"{number}: {text}")
        expected = number + 1
    return "\n".join(rows) or own_output(result)


def headline(result: Result) -> str:
    """One line: which task, how it ended, where, and anything else that its reader must know."""
    label = task_label(result.id, result.name)
    if result.kill_origin:
        opening = f"{KILL_LABEL[result.kill_origin]}: {label}" + " was cancelled" * (result.state == "cancelled")
    else:
        opening = f"{label[0].upper()}{label[1:]} {_ENDINGS[result.state]}"
    if result.started_at and result.ended_at:
        opening += f" after {format_duration((result.ended_at - result.started_at) / 1000)}"
    if result.host and result.host != this_machine().host:
        opening += f" on {one_line(result.host)}"
    facts = [opening + _cause(result), result.items and str(result.items), result.error, result.note]
    if tests := result.tests:
        failed = f" ({some_of((quoted(name, 150) for name in tests.failures), 5, tests.failed)})" * bool(tests.failures)
        facts.append(f"tests: {tests.passed:,} passed, {tests.skipped:,} skipped, {tests.failed:,} failed{failed}")
    if result.changed_since:
        facts.append(
            f"it ran without your later changes to {some_of(quoted(name, 150) for name in result.changed_since)}"
        )
    if result.unreachable_since:
        facts.append("its worker is out of touch, and its result will arrive when that is back")
    if late := late_outcome(result):
        facts.append(f"its outcome arrived late: {late}")
    if result.attempts:
        facts.append(f"attempts: {', '.join(map(str, result.attempts))}")
    if result.denied:
        facts.append(f"denied calls: {', '.join(result.denied)}")
    if result.usage and result.usage.cost is not None:
        facts.append(f"cost ${result.usage.cost:.4f}")
    return "; ".join(one_line(fact, 1000) for fact in facts if fact) + "."


def late_outcome(result: Result) -> str | None:
    if not (really := as_it_really_ended(result)):
        return None
    return "; ".join(filter(None, [really.state + _cause(really), really.error, really.note]))


_ENDINGS = {
    "queued": "is queued",
    "running": "is running",
    "unreachable": "is unreachable",
    "completed": "completed",
    "failed": "failed",
    "timed-out": "timed out",
    "idle": "was stopped as idle",
    "lost": "was lost",
    "killed": "was killed",
    "cancelled": "was cancelled",
}


def _cause(result: Result) -> str:
    if result.kill_origin or result.items or result.state not in ("completed", "failed"):
        return ""
    if result.signal:
        return f" with signal {result.signal} ({signal.strsignal(result.signal)})"
    return f" with exit code {result.exit_code}" if result.exit_code is not None and result.kind == "shell-task" else ""
