import textwrap
import time
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, get_args

import click

from pitasks.broker import fleet, tasks
from pitasks.broker.connection import Broker
from pitasks.broker.sessions import list_sessions
from pitasks.cli.choices import Choice
from pitasks.cli.common import unwind_on_sigterm, verb
from pitasks.cli.joining import is_switched_off, join_session
from pitasks.cli.live import live
from pitasks.cli.printing import is_terminal, note, print_json, print_table, safe, table
from pitasks.cli.results import note_unserved, run_time, since, state_cell, unserved_notices
from pitasks.records import limits
from pitasks.records.errors import BrokerDown
from pitasks.records.items import Tally
from pitasks.records.results import Kind, Record, as_json
from pitasks.records.states import OutcomeKind, Reason

if TYPE_CHECKING:
    from pitasks.broker.queues import Standing

_STATES = list(
    dict.fromkeys(["queued", "running", "unreachable", *get_args(Reason), *get_args(OutcomeKind), "completing"])
)
_STATE_HELP = f"Only these: {', '.join(_STATES)}. Repeatable."
_ALWAYS_LISTED = frozenset(["queued", "running", "unreachable", "completing"])


class Listed(NamedTuple):
    record: Record
    # Set where several sessions are listed.
    session: str | None = None
    waiting: "Standing | None" = None
    tally: Tally | None = None
    is_unapplied: bool = False


@verb("ps", example="pitasks ps --state running --state queued\npitasks ps --all-sessions --watch")
@click.option("--all", "-a", "whole_history", is_flag=True, help="The last 7 days, past the list's cap.")
@click.option("--all-sessions", is_flag=True, help="Every open session's tasks, and all others that run.")
@click.option("--watch", "-w", is_flag=True, help="Keep the table up to date, until Ctrl-C.")
@click.option("--state", "states", multiple=True, type=Choice(_STATES), metavar="STATE", help=_STATE_HELP)
@click.option("--kind", type=Choice(get_args(Kind)), help="Only this kind.")
@click.option("--queue", help="Only this queue, as --on names it.")
@click.option("--map", "map_id", metavar="ID", help="List this map's items, in their order.")
def command(
    whole_history: bool,
    all_sessions: bool,
    watch: bool,
    states: tuple[str, ...],
    kind: str | None,
    queue: str | None,
    map_id: str | None,
    json: bool,
) -> None:
    """List tasks, in launch order. This only looks.

    The state `failed` takes in timed-out, idle and lost, and `aborted` killed and cancelled. A task is `completing`
    while its result is unread. A filter also finds the tasks that have left the list.
    """
    if watch and json:
        raise click.UsageError("--watch never ends, so it can't give one JSON value; drop one of --watch and --json")
    session, queue = join_session(), fleet.queue_name(queue) if queue else None

    def is_wanted(record: Record) -> bool:
        words = {record.state, record.outcome.kind, record.status} if record.outcome else {record.state}
        return kind in (None, record.kind) and queue in (None, record.queue) and not words.isdisjoint(states or words)

    is_filtered = bool(states or kind or queue)
    may_match_older = is_filtered and not whole_history and not (states and _ALWAYS_LISTED.issuperset(states))
    older = Older(session.broker)

    def read() -> list[Listed]:
        if map_id:
            from pitasks.tasks import items  # Most lists have no use for it.

            its = items.in_order(session.broker, session.task(map_id).id)
            return _with_patches(session.broker, [Listed(item) for item in its if is_wanted(item)])
        if all_sessions:
            rows = _everyones(session.broker, whole_history)
        else:
            rows = [Listed(record, session.id) for record in session.tasks(all=whole_history)]
        rows = older.added_to(rows) if may_match_older else rows
        rows = [row if all_sessions else Listed(row.record) for row in rows if is_wanted(row.record)]
        return _with_patches(session.broker, _with_tallies(session.broker, rows))

    rows = _with_standings(session.broker, read())
    if watch:
        _watch(session.broker, read, "all sessions" if all_sessions else session.id)
    elif json:
        print_json([_as_json(row) for row in rows])
    else:
        print_table(*_columns(rows), empty="No tasks match." if is_filtered else "No tasks.")
        if is_terminal() and not (whole_history or is_filtered or map_id) and _with_full_lists(rows):
            note("older tasks have left the list; --all shows them")
    note_unserved(session.broker, (row.record for row in rows))


def _with_tallies(broker: Broker, rows: list[Listed]) -> list[Listed]:
    if not (maps := [row.record.id for row in rows if row.record.item_count]):
        return rows
    tallies = {details.result.id: details.result.items for details in tasks.look(broker, maps) if details}
    return [row._replace(tally=tallies.get(row.record.id)) for row in rows]


def _with_patches(broker: Broker, rows: list[Listed]) -> list[Listed]:
    ended = [row.record.id for row in rows if row.record.outcome]
    if not (unapplied := ended and tasks.with_unapplied_patch(broker, ended)):
        return rows
    return [row._replace(is_unapplied=row.record.id in unapplied) for row in rows]


def _with_standings(broker: Broker, rows: list[Listed]) -> list[Listed]:
    if not (queued := [row.record.id for row in rows if row.record.state == "queued"]):
        return rows
    from pitasks.broker.queues import standings  # Most lists have no use for it.

    found = standings(broker, queued)
    return [row._replace(waiting=found.get(row.record.id)) for row in rows]


def _as_json(row: Listed) -> object:
    more = {"session": row.session, "waiting": as_json(row.waiting), "unapplied": row.is_unapplied}
    return as_json(row.record) | {name: value for name, value in more.items() if value}


def _with_full_lists(rows: list[Listed]) -> set[str]:
    """The sessions from whose list tasks may have dropped off."""
    ended = Counter((row.session or "", row.record.kind) for row in rows if row.record.status == "terminal")
    return {session for (session, _), count in ended.items() if count >= limits.LISTED_PER_KIND}


class Older:
    """The tasks that have dropped off a list. They change no more, so a watch reads each only once."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._read: dict[str, tuple[Listed, str]] = {}

    def added_to(self, rows: list[Listed]) -> list[Listed]:
        if not (full := _with_full_lists(rows)):
            return rows
        by_id = {row.record.id: row for row in rows}
        current = {(info.id, info.incarnation) for info in list_sessions(self._broker, list(full))}
        for session in full:
            for record, incarnation in tasks.history_beyond(self._broker, session, by_id.keys() | self._read.keys()):
                if record.status == "terminal":
                    self._read[record.id] = Listed(record, session), incarnation
        by_id |= {row.record.id: row for row, its in self._read.values() if (row.session, its) in current}
        return sorted(by_id.values(), key=lambda row: row.record.seq or 0)


def _everyones(broker: Broker, whole_history: bool) -> list[Listed]:
    sessions = [info.id for info in list_sessions(broker)]
    lists = [tasks.history(broker, one) for one in sessions] if whole_history else tasks.lists_of(broker, sessions)
    rows = {record.id: Listed(record, one) for one, records in zip(sessions, lists, strict=True) for record in records}
    # A detached task outlives its session's list.
    held = [task_id for worker in fleet.list_workers(broker) for task_id in fleet.assigned_tasks(broker, worker.name)]
    for details in filter(None, tasks.look(broker, [task_id for task_id in held if task_id not in rows])):
        record = Record(**{field: getattr(details.result, field) for field in Record.__struct_fields__})
        rows[record.id] = Listed(record, details.state.session)
    return sorted(rows.values(), key=lambda row: row.record.seq or 0)


def _columns(rows: list[Listed]) -> tuple[list[str], list[tuple[object, ...]]]:
    """A pipe gets each column in the same place. A terminal is spared those that would say nothing."""
    records = [row.record for row in rows]
    columns: dict[str, list[object]] = {
        "id": [record.id for record in records],
        "state": [state_cell(record) for record in records],
        "result": ["unread" if record.status == "completing" else None for record in records],
        "kind": [record.kind for record in records],
        "on": [_place(record) for record in records],
        "age": [record.created_at and since(record.created_at) for record in records],
        "time": [run_time(record) for record in records],
        "session": [row.session for row in rows],
        "name": [record.name for record in records],
        "waits for": [row.waiting and row.waiting.brief for row in rows],
        "items": [row.tally and row.tally.brief for row in rows],
        "patch": ["unapplied" if row.is_unapplied else None for row in rows],
    }
    dull: dict[str, object] = {"patch": None, "session": None, "waits for": None, "items": None}
    dull |= {"result": None, "kind": "shell-task", "on": "here"} if is_terminal() else {}
    shown = {name: cells for name, cells in columns.items() if name not in dull or set(cells) - {dull[name]}}
    return list(shown), list(zip(*shown.values(), strict=True))


def _place(record: Record) -> str:
    """`here`, or the queue and, once it is known, the host that took the task from it."""
    queue = fleet.queue_label(record.queue or "")
    if queue.startswith("@"):
        return queue[1:].rpartition(".")[0]
    return queue if queue == "here" or record.host in (None, queue) else f"{queue}@{record.host}"


def _watch(broker: Broker, read: Callable[[], list[Listed]], title: str) -> None:
    def read_if_on() -> list[Listed]:
        if is_switched_off(broker):
            raise BrokerDown("the private broker is stopped; the next command starts it")
        return read()

    def draw(width: int, height: int) -> list[str]:
        rows = read_if_on()
        counts = Counter(row.record.state for row in rows)
        summary = ", ".join(f"{counts[state]} {state}" for state in _STATES if counts[state]) or "no tasks"
        notices = unserved_notices(broker, (row.record for row in rows))
        top = [f"{safe(title)}: {summary}", *(line for one in notices for line in textwrap.wrap(safe(one), width)), ""]
        room = max(1, height - len(top) - 2)
        shown = _with_standings(broker, _most_recent(rows, room))
        more = [f"… and {len(rows) - room} more"] if len(rows) > room else []
        return [*top, *table(*_columns(shown), width), *more]

    if is_terminal():
        unwind_on_sigterm()
        with live(draw, whole_screen=True):
            while True:
                time.sleep(0.5)  # A signal that lands on the drawing thread would not end a longer wait.
    last = None
    while True:
        if (rows := read_if_on()) != last:
            print_table(*_columns(_with_standings(broker, last := rows)))
        time.sleep(0.5)


def _most_recent(rows: list[Listed], room: int) -> list[Listed]:
    """As many as fit, in their order: running ones first, then the queued ones that are next, then the latest."""

    def rank(record: Record) -> tuple[int, int]:
        return (2, -(record.ended_at or 0)) if record.outcome else (record.state == "queued", record.seq or 0)

    return sorted(sorted(rows, key=lambda row: rank(row.record))[:room], key=lambda row: row.record.seq or 0)
