"""The messages that a task sends while it runs."""

from collections.abc import Sequence

import msgspec

from pitasks.broker.stored import TaskState
from pitasks.records import limits
from pitasks.records.text import one_line, shorten, some_of
from pitasks.relay.messages import Envelope, task_label, unwrapped, wrapped

_MORE = " and more"
_MOST_NAMED = 10


def printed(state: TaskState, role: str, lines: str, *, has_more: bool = False) -> bytes:
    """For `ready` or `watch`."""
    envelope = msgspec.json.decode(state.envelope or "", type=Envelope)
    what = "is ready" if role == "ready" else "printed these lines" + _MORE * has_more
    envelope.type, envelope.details = "task_event", {"event": role}
    headline = f"Running {task_label(state.id, state.name)} {what}."
    envelope.text = wrapped(headline, shorten(lines, limits.OUTPUT_BYTES - 256)[0])
    return msgspec.json.encode(envelope)


def unreachable(states: Sequence[TaskState], host: str) -> bytes:
    """For one session's tasks. It arrives as the first one's result would."""
    envelope = msgspec.json.decode(states[0].envelope or "", type=Envelope)
    envelope.type, envelope.details = "task_event", {"event": "unreachable"}
    which = some_of([task_label(state.id, state.name) for state in states], _MOST_NAMED)
    envelope.text = (
        f"The worker on {one_line(host)} is out of touch. Unreachable, and not stopped: {which}. "
        "Results will arrive when it is back, so don't launch that work again."
    )
    return msgspec.json.encode(envelope)


def question(state: TaskState, text: str) -> bytes:
    headline = f"A question from {task_label(state.id, state.name)}, which is still running. Answer it with bg_input."
    said = wrapped(headline, shorten(text, limits.ANSWER_BYTES)[0])
    return msgspec.json.encode(Envelope(type="subagent_ping", task_id=state.id, intent="steer", wake=True, text=said))


def retold(state: TaskState, role: str, text: str) -> bytes:
    """An event whose sender is not trusted. Only what is inside its wrapper is kept, and that is wrapped again."""
    headline, body = text.partition("\n")[0], unwrapped(text)
    if role == "ping":
        return question(state, body)
    return printed(state, role, body, has_more=headline.endswith(f"{_MORE}."))
