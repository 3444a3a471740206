import contextlib
import time
from collections.abc import Iterator

import click

from pitasks.broker import tasks
from pitasks.broker.connection import Broker
from pitasks.cli.common import WAIT_TIMED_OUT, unwind_on_sigterm, verb
from pitasks.cli.joining import is_switched_off, join_session, task_arguments
from pitasks.cli.live import live
from pitasks.cli.pings import rounds_noting_pings
from pitasks.cli.printing import is_terminal, note, print_json, say, table
from pitasks.cli.results import (
    as_placed,
    note_unserved,
    print_result,
    print_then_acknowledge,
    progress_bar,
    run_time,
    state_cell,
)
from pitasks.cli.stalls import explaining_stalls
from pitasks.records.durations import format_duration, parse_duration
from pitasks.records.results import Record, Result
from pitasks.relay.waiting import Waiting

Rounds = Iterator[list[Result]]
_MOST_ROWS = 10


@verb("wait", example="pitasks wait\npitasks wait b3f b91 --any --timeout 5m")
@task_arguments
@click.option("--any", "just_one", is_flag=True, help="Return with the first result. The others stay owed.")
@click.option("--watch", is_flag=True, help="Return also at the next lines that match a task's --watch.")
@click.option("--timeout", metavar="TIME", help="Give up after this long, with exit code 75. It stops nothing.")
def command(ids: tuple[str, ...], just_one: bool, watch: bool, timeout: str | None, json: bool) -> None:
    """Wait for tasks, print their results, and exit with the code of the first listed one that failed.

    With no ID it waits for every result still owed to the session, persistent tasks aside. No message follows for a
    result that it has printed. Ctrl-C only stops the waiting.
    """
    seconds = None if timeout is None else parse_duration(timeout, what="timeout", allow_zero=True)
    session = join_session()
    unwind_on_sigterm()
    results: dict[str, Result] = {}
    gave_up = None

    def ours(ended: list[Result]) -> list[Result]:
        kept = waiting.not_taken(ended, only_owed=not ids)
        for task_id in sorted({result.id for result in ended} - {result.id for result in kept}):
            note(f"another reader has the result of {task_id}; `pitasks show {task_id}` prints it too")
        return kept

    def print_if_ours(result: Result) -> None:
        if ours([result]):
            say(waiting.watched[result.id][1]) if result.id in waiting.watched else print_result(result)

    with session.waiting(ids or session.owed(), "take-watch" if watch else "take", pingable=True) as waiting:
        order = list(waiting.pending)
        click.get_current_context().with_resource(explaining_stalls(session.broker, waiting.pending))
        waiting.reserve()
        note_unserved(session.broker, _records(session.broker, list(waiting.pending)))
        rounds = rounds_noting_pings(waiting, session.mailbox, seconds)
        if len(order) > 1 and is_terminal() and not json:
            rounds = _with_progress(rounds, session.broker, waiting, len(order))
        try:
            for arrived in rounds:
                taken = arrived[:1] if just_one else arrived
                results.update((result.id, as_placed(waiting, result)) for result in taken)
                if not json:
                    print_then_acknowledge(taken, print_if_ours, waiting.ack)
                if just_one or waiting.watched:
                    break
        except TimeoutError as error:
            gave_up = str(error)
        ended = [results[task_id] for task_id in order if task_id in results]
        if json:
            print_json(ours(ended))
        waiting.close(ended if json else ())
    if gave_up:
        note(gave_up)
    elif not order and is_terminal():
        note("no results are owed to this session")
    code = next((result.exit_status for result in ended if result.outcome and not result.ok), 0)
    click.get_current_context().exit(WAIT_TIMED_OUT if gave_up else code)


def _records(broker: Broker, ids: list[str]) -> list[Record]:
    return [details.result for details in tasks.look(broker, ids) if details]


def _with_progress(rounds: Rounds, broker: Broker, waiting: Waiting, total: int) -> Rounds:
    """While the next round is awaited, a bar and the tasks still to come are kept below the results."""
    started = time.monotonic()

    def draw(width: int, height: int) -> list[str]:
        pending = list(waiting.pending)
        ended = total - len(pending)
        waited = format_duration(int(time.monotonic() - started))
        shown = [] if is_switched_off(broker) else pending[: max(0, min(_MOST_ROWS, height - 4))]
        rows = [(one.id, state_cell(one), run_time(one), one.name) for one in _records(broker, shown)]
        more = [f"… and {len(pending) - len(rows)} more"] if len(pending) > len(rows) else []
        lines = table(("id", "state", "time", "name"), rows, width)[1:]
        return ["", f"{progress_bar(ended, total)} {ended} of {total} ended, after {waited}", *lines, *more]

    while True:
        with live(draw) if waiting.pending else contextlib.nullcontext():
            arrived = next(rounds, None)
        if arrived is None:
            return
        yield arrived
