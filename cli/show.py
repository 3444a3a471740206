from pitasks.broker.fleet import queue_label
from pitasks.broker.queues import Standing, standings
from pitasks.broker.tasks import Details
from pitasks.cli.common import verb
from pitasks.cli.joining import join_session, task_argument
from pitasks.cli.printing import ago, dollars, local_time, print_fields, print_json, say
from pitasks.cli.results import note_unserved, run_time, state_cell, unserved_notices
from pitasks.records.durations import format_duration
from pitasks.records.resources import describe_needs, format_memory
from pitasks.records.results import AttemptResult, Usage, as_it_really_ended, as_json, own_output
from pitasks.records.states import KILL_LABEL
from pitasks.records.text import plural
from pitasks.relay.messages import late_outcome


@verb("show", example="pitasks show b3f\npitasks show b3f --json")
@task_argument
def command(task_id: str, json: bool) -> None:
    """Show one task, with both ends of its output so far. This only looks."""
    session = join_session()
    details = session.task(task_id).details()
    result = details.result
    standing = standings(session.broker, [result.id]).get(result.id) if result.state == "queued" else None
    if json:
        print_json(as_json(result) | ({"waiting": as_json(standing)} if standing else {}))
        note_unserved(session.broker, [result])
        return
    print_fields(
        [*_fields(details, standing), *(("notice", text) for text in unserved_notices(session.broker, [result]))]
    )
    if output := own_output(as_it_really_ended(result) or result).strip("\n"):
        say(f"\n{output}")


def _fields(details: Details, standing: Standing | None) -> list[tuple[str, object]]:
    result, state, about = details
    delivery = "not sent to the session" if not result.delivers else "unread" * (result.status == "completing")
    return [
        ("id", result.id),
        ("item" if state.group else "name", None if result.name in (about.command, result.agent) else result.name),
        ("agent", result.agent),
        ("prompt" if result.agent else "command", about.command),
        ("state", state_cell(result)._replace(text=_state(details))),
        ("waiting", standing),
        ("items", result.items),
        ("item of", state.group and f"{state.group}, number {state.item}"),
        ("stopped", result.kill_origin and KILL_LABEL[result.kill_origin]),
        ("exit code", None if state.map else result.exit_code),
        ("signal", result.signal),
        ("error", result.error),
        ("note", result.note),
        ("arrived late", late_outcome(result)),
        ("unreachable", result.unreachable_since and f"since {local_time(result.unreachable_since)}"),
        ("denied", ", ".join(result.denied or ())),
        ("usage", result.usage and _usage(result.usage)),
        *((f"attempt {one.number}", _attempt(one)) for one in result.attempts or ()),
        ("result", delivery),
        ("directory", about.cwd),
        *(("sandbox", limits) for limits in about.confined_to),
        ("queue", queue_label(result.queue or "")),
        ("priority", (state.priority and ("high" if state.priority > 0 else "low")) or None),
        ("needs", state.needs and describe_needs(state.needs)),
        ("gpus", state.attempt and ",".join(state.attempt.gpus or ())),
        ("retries", state.retries or None),
        ("host", result.host),
        ("session", state.session),
        ("user", result.user),
        ("parent", state.parent),
        ("launched", result.created_at and f"{local_time(result.created_at)} ({ago(result.created_at)})"),
        ("time", run_time(result)),
        ("cpu time", None if result.cpu_time is None else format_duration(result.cpu_time)),
        ("peak memory", result.peak_memory and format_memory(result.peak_memory)),
    ]


def _state(details: Details) -> str:
    result, state, _ = details
    facts = {
        "until the tasks that it is --after have completed": state.phase == "blocked" and not state.earlier,
        "persistent": result.persistent,
        "ready": state.ready,
        "being stopped": state.stop,
    }
    return ", ".join([result.state, *(fact for fact, holds in facts.items() if holds and not result.outcome)])


def _attempt(attempt: AttemptResult) -> str:
    took = format_duration(max(0, (attempt.ended_at or 0) - (attempt.started_at or 0)) / 1000)
    return f"{attempt} after {took} on {attempt.host}" + (f": {attempt.error}" if attempt.error else "")


def _usage(usage: Usage) -> str:
    tokens = f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out" if usage.output_tokens else None
    turns = plural(usage.turns, "turn") if usage.turns else None
    return ", ".join(filter(None, [dollars(usage.cost), tokens, turns, usage.model]))
