"""How tasks and their results look on the command line."""

import time
from collections.abc import Callable, Iterable
from typing import TypeVar

import click

from pitasks.broker import fleet
from pitasks.broker.connection import Broker
from pitasks.cli.printing import Styled, is_terminal, note, say
from pitasks.records.durations import format_duration
from pitasks.records.results import Record, Result
from pitasks.relay.messages import headline, result_text, shown_output
from pitasks.relay.waiting import Waiting

T = TypeVar("T")
_BAR_WIDTH = 24
_COLOURS = {"queued": "yellow", "running": "cyan", "completed": "green", "killed": "magenta", "cancelled": "magenta"}


def state_cell(record: Record) -> Styled:
    late = f" ({record.late_outcome.reason})" if record.late_outcome else ""
    return Styled(record.state + late, _COLOURS.get(record.state, "red"))


def progress_bar(done: int, total: int) -> str:
    filled = _BAR_WIDTH * done // total
    return click.style("━" * filled, fg="green") + click.style("─" * (_BAR_WIDTH - filled), dim=True)


def run_time(record: Record) -> str | None:
    if record.started_at is None:
        return None
    if record.ended_at is None:
        return since(record.started_at)
    return format_duration(max(0, record.ended_at - record.started_at) / 1000)


def since(epoch_ms: int) -> str:
    return format_duration(max(0, int(time.time() - epoch_ms / 1000)))


def print_result(result: Result) -> None:
    """A pipe may lead to a model, so there the output is wrapped, and can't pass for a second result."""
    if not is_terminal():
        return say(result_text(result, "shell"))
    click.secho(headline(result), fg=state_cell(result).colour, bold=True)
    if output := shown_output(result, "shell").strip("\n"):
        say(output)


def print_then_acknowledge(
    items: Iterable[T], show: Callable[[T], None], ack: Callable[[list[T], bool], object]
) -> None:
    """If a write fails, only those before it are acknowledged.

    The next write may block for long, so each ACK is first posted (`ack`'s flag). One round trip confirms them all.
    """
    printed: list[T] = []
    try:
        for item in items:
            if printed:
                ack(printed[-1:], True)
            show(item)
            printed.append(item)
    finally:
        ack(printed, False)


def as_placed(waiting: Waiting, result: Result) -> Result:
    """The result as it stands once it has been printed, which is its delivery."""
    if result.outcome and result.id in waiting.reserved:
        result.status = "terminal"
    return result


def unserved_notices(broker: Broker, records: Iterable[Record]) -> list[str]:
    """One for each queue in which some of these tasks wait for a worker that is not there."""
    queued: dict[str, list[str]] = {}
    for record in records:
        if record.state == "queued":
            queued.setdefault(record.queue or "", []).append(record.id)
    return [
        f"{ids[0]} is {notice}" if len(ids) == 1 else f"{len(ids)} tasks are {notice}"
        for queue, ids in queued.items()
        if (notice := fleet.unserved_notice(broker, queue))
    ]


def note_unserved(broker: Broker, records: Iterable[Record]) -> None:
    for notice in unserved_notices(broker, records):
        note(notice)
