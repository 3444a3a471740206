"""What a task's own page shows."""

from typing import Any

from pitasks.broker import fleet, tasks
from pitasks.broker.connection import Broker
from pitasks.broker.queues import standings
from pitasks.broker.sessions import SERVER_TIME
from pitasks.dashboard.rows import task_row
from pitasks.records.limits import KIB
from pitasks.records.results import own_output
from pitasks.records.text import clean
from pitasks.relay.messages import headline
from pitasks.tasks import logs

_LOG_BYTES = 192 * KIB


def task_page(broker: Broker, task_id: str, seen: int | None) -> dict[str, Any]:
    """`seen` is the size of the log that the page already has. The log is left out unless it has grown."""
    details = tasks.look_at(broker, task_id)
    result, state, about = details
    size = sum(logs.sizes(details).values())
    is_mapping = state.map and state.map.started_at
    return {
        "now": broker.run(SERVER_TIME),
        "task": task_row(result, state),
        "user": state.user,
        "command": clean(about.command),
        "cwd": clean(about.cwd),
        "headline": headline(result) if result.outcome or is_mapping else _why_it_waits(broker, details),
        "stopping": bool(state.stop and not result.outcome),
        "answer": own_output(result) if result.kind == "subagent" and result.outcome else None,
        "usage": result.usage,
        "logSize": size,
        # Read afresh each time, and not appended to, since a progress bar redraws what was already shown.
        "log": _log(broker, details, size) if size != seen else None,
    }


def _log(broker: Broker, details: tasks.Details, size: int) -> str:
    text, dropped = logs.output_so_far(broker, details, _LOG_BYTES)
    has_expired = details.result.outcome and dropped == size
    return own_output(details.result) if has_expired and details.result.kind == "shell-task" else text


def _why_it_waits(broker: Broker, details: tasks.Details) -> str | None:
    if details.state.phase == "blocked" and not details.state.earlier:
        return "It starts when the tasks that it comes after have completed."
    if details.state.phase == "queued" and (notice := fleet.unserved_notice(broker, details.state.queue)):
        return f"It is {notice}"
    standing = standings(broker, [details.state.id]).get(details.state.id) if details.result.state == "queued" else None
    return f"It is waiting: {standing}." if standing else None
