"""Tasks in the broker, from the launcher's side: create, find, look at, stop and feed them."""

import contextlib
import re
from collections.abc import Collection, Container, Iterator, Sequence
from typing import NamedTuple

import msgspec

from pitasks.broker import keys
from pitasks.broker.backlog import catch_up
from pitasks.broker.connection import Broker
from pitasks.broker.requests import (
    Packed,
    Request,
    batches,
    command,
    commands,
    each,
    existing,
    open_to,
    pair,
    scan,
    script,
)
from pitasks.broker.rq_jobs import Job
from pitasks.broker.sessions import Caller
from pitasks.broker.stored import About, Spec, TaskState
from pitasks.machine.identity import new_token, this_machine
from pitasks.records import limits
from pitasks.records.errors import BadInput, UnknownTask
from pitasks.records.lookup import only_match
from pitasks.records.results import Record, Result, decode_record, decode_result
from pitasks.records.states import KILL_LABEL, Reason
from pitasks.records.text import encodable, one_line

# Commands that only a door knows.
HAND_OVER, SEAL = "PITASKS.HAND-OVER", "PITASKS.SEAL"
_ID_LENGTH = 15
_WHOLE_ID = re.compile("[abm][0-9a-f]{14}")
_record_of_result = msgspec.json.Decoder(tuple[Record, msgspec.Raw]).decode


class Details(NamedTuple):
    result: Result
    state: TaskState
    about: About


@open_to("tasks", caller="caller", after="task")
@script
def launch(
    *,
    caller: Caller,
    profile: bytes,
    state: TaskState,
    spec: Packed[Spec],
    about: About,
    job: Job,
    env: Packed[dict[bytes, bytes]] | None = None,
    key: str | None = None,
    fingerprint: str = "",
    after: Sequence[str] = (),
) -> tuple[Record, bool]:
    """Creates a task and enqueues its RQ job. Returns its record, and whether a worker serves its queue."""


@open_to("tasks", ids="task_or_nothing")
@script
def _look(*, ids: Sequence[str]) -> list[tuple[bytes, TaskState, About] | None]:
    """Each task's result so far, state and description."""


@open_to("tasks", session="seen_session")
@script
def _find_named(*, session: str, name: str, before: str) -> tuple[str | None, str | None]:
    """Looks through one page of a session's tasks, latest first. Gives the id, or else where the next page begins."""


@open_to("tasks", caller="caller")
@script
def _is_current(*, caller: Caller) -> bool:
    """False for an owner that has been replaced."""


@open_to("tasks", ids="task")
@script
def _stop(
    *, only_of: str | None, reason: Reason, origin: str, why: str | None, ids: Sequence[str]
) -> tuple[list[str], bool]:
    """Returns the ids that had not yet ended, and whether a backlog is left. With `only_of`, others' are refused."""


@open_to("tasks", id="task")
@script
def _send_input(*, id: str, request: str, data: bytes) -> None:
    """Answers a subagent's ping, or else queues bytes for a task's stdin. Empty data closes that."""


@open_to("tasks", id="this_subagent", asker="token")
@script
def emit(
    *, id: str, role: str, message: str, envelope: bytes, asker: str | None = None, number: int | None = None
) -> bool:
    """Sends a running task's `ready` event, `watch` event or `ping`. False while its last watch event still waits.

    With a `number`, nothing is sent once the task is in another attempt.
    """


@open_to("workers")
@script
def _release_retries() -> bool:
    """Queues tasks whose pause before another attempt is over. Returns whether there may be more."""


def release_retries(broker: Broker) -> None:
    """Call about once a second."""
    while broker.attempt(_release_retries()):
        pass


def new_task_id(*, subagent: bool, is_map: bool = False) -> str:
    return ("a" if subagent else "m" if is_map else "b") + new_token()


def look(broker: Broker, ids: Sequence[str]) -> list[Details | None]:
    """None stands for a task that does not exist, or no longer does."""
    found = (one for batch in batches(ids) for one in broker.run(_look(ids=batch)))
    return [Details(decode_result(one[0]), *one[1:]) if one else None for one in found]


@open_to("tasks", ids="task_or_nothing")
@script
def _unapplied(*, ids: Sequence[str]) -> list[str]: ...


def with_unapplied_patch(broker: Broker, ids: Sequence[str]) -> set[str]:
    return {one for found in broker.run(each(_unapplied(ids=batch) for batch in batches(ids))) for one in found}


def states(broker: Broker, ids: Sequence[str]) -> list[TaskState | None]:
    return broker.run(each(command(TaskState | None, "HGET", keys.TASK + task_id, "state") for task_id in ids))


def look_at(broker: Broker, task_id: str) -> Details:
    return broker.run(looking_at(task_id))


def looking_at(task_id: str) -> Request[Details]:
    def read(found: list[tuple[bytes, TaskState, About] | None]) -> Details:
        if not (one := found[0]):
            raise _unknown(task_id)
        return Details(decode_result(one[0]), *one[1:])

    return _look(ids=[task_id]).then(read)


def listed(broker: Broker, caller: Caller) -> list[Record]:
    """The service list, which is empty for an owner that has been replaced."""
    records, is_current = broker.run(pair(service_list(caller.session), _is_current(caller=caller)))
    return records if is_current else []


def lists_of(broker: Broker, sessions: Sequence[str]) -> list[list[Record]]:
    return broker.run(each(map(service_list, sessions)))


def service_list(session: str) -> Request[list[Record]]:
    return command(list[bytes], "HVALS", keys.LIVE + session).then(_read_records)


def _read_records(stored: Sequence[bytes]) -> list[Record]:
    """In launch order. Any language may write the list, so a record that doesn't fit is skipped."""
    records = []
    for value in stored:
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
            records.append(decode_record(value))
    return sorted(records, key=lambda record: record.seq or 0)


def history(broker: Broker, session: str) -> list[Record]:
    """Every task of every incarnation that has not yet expired."""
    return [record for record, _ in history_beyond(broker, session, known=())]


def history_beyond(broker: Broker, session: str, known: Container[str]) -> Iterator[tuple[Record, str]]:
    """Likewise, but for the `known` ids, and with each task's incarnation."""
    ids = [one for one in broker.run(command(list[str], "ZRANGE", keys.HISTORY + session, 0, -1)) if one not in known]
    for batch in batches(ids):
        for result, state, _ in filter(None, broker.run(_look(ids=batch))):
            yield _record_of_result(result)[0], state.incarnation


def resolve(broker: Broker, session: str, given: Sequence[str]) -> dict[str, str]:
    """The task that each text means: a whole id from any session, else a name or an id's start in this session.

    Any of them, with `.N` after it, names that item of a map.
    """

    def look_up(typed: str) -> str:
        map_id, _, number = typed.rpartition(".")
        if not _WHOLE_ID.fullmatch(map_id) and (named := latest_named(broker, session, typed)):
            return named
        if map_id and number.isascii() and number.isdigit():
            return _item(broker, resolve(broker, session, [map_id])[map_id], int(number[:12]))
        could_match = typed.isascii() and typed.isalnum()
        found = scan_members(broker, keys.HISTORY + session, typed + "*") if could_match else ()
        return only_match(typed, "task", [(one, None) for one in sorted(found)], _unknown(typed))

    whole = [one for one in given if len(one) == _ID_LENGTH and one.isascii()]
    known = broker.run(existing(keys.TASK, whole)) if whole else ()
    return {one: one if one in known else look_up(one) for one in given}


def latest_named(broker: Broker, session: str, name: str) -> str | None:
    name, found = one_line(encodable(name)), None
    before: str | None = "+inf"
    while name and before:
        found, before = broker.run(_find_named(session=session, name=name, before=before))
    return found


def _item(broker: Broker, map_id: str, number: int) -> str:
    from pitasks.broker.maps import item_id  # Few ids name an item.

    try:
        its_map, item = states(broker, [map_id, item_id(map_id, number)])
    except UnknownTask:  # How a door answers for a task that is not stored.
        [its_map], item = states(broker, [map_id]), None
    if item and item.group == map_id:
        return item.id
    if not (its_map and its_map.map):
        raise UnknownTask(f"{map_id} is not a map, so it has no items", f"leave out the .{number}")
    if not 0 < number <= its_map.map.total:
        raise UnknownTask(f"{map_id} has no item {number}", f"they count from 1 to {its_map.map.total}")
    why = "was never queued, since its map ended first" if its_map.reason else "has not been queued yet"
    raise UnknownTask(f"item {number} of {map_id} {why}")


def scan_members(broker: Broker, key: str, pattern: str) -> set[str]:
    """The members of a sorted set that match."""
    return {member.decode() for page in scan(broker.run, "ZSCAN", key, match=pattern) for member in page[::2]}


def _unknown(task_id: str) -> UnknownTask:
    fix = "<<action:list all tasks>> lists this session's tasks"
    return UnknownTask(f"there is no task {task_id[:40]!r} here", fix)


def stop(
    broker: Broker,
    ids: Sequence[str],
    *,
    origin: str = "user",
    reason: Reason = "killed",
    why: str = "",
    force: bool = False,
) -> list[str]:
    """Stores the request and returns at once, with the ids that had not yet ended."""
    only_of, origin = None if force else this_machine().user, origin if origin in KILL_LABEL else "user"
    replies = [
        broker.run(_stop(only_of=only_of, reason=reason, origin=origin, why=why, ids=some)) for some in batches(ids)
    ]
    if any(is_behind for _, is_behind in replies):
        catch_up(broker)
    return [task_id for asked, _ in replies for task_id in asked]


def send_input(broker: Broker, task_id: str, data: bytes) -> None:
    """Empty data closes the task's stdin."""
    if len(data) > limits.INPUT_BYTES:
        raise BadInput(f"the input is {len(data):,} bytes and the limit is 8 MiB; send it in parts")
    broker.run(_send_input(id=task_id, request=new_token(), data=data))


def closing_input(task_id: str) -> Request[None]:
    """For a worker. However often it is sent, it comes after the input that is already stored."""
    return _send_input(id=task_id, request="feeder-gone", data=b"")


def unread_inputs(broker: Broker, task_id: str) -> int:
    """How many inputs its worker has yet to take."""
    asked = ("LLEN", keys.INPUT + task_id), ("HGET", keys.TASK + task_id, "state")
    stored, state = broker.run(commands(tuple[int, TaskState | None], *asked))
    return stored - state.inputs_gone if state and state.retries else stored


def needed_env_files(broker: Broker, paths: Collection[str]) -> set[str]:
    """Of the files that hold launchers' environments, those that an unfinished task needs."""
    return broker.run(existing(keys.ENV_FILE_TASKS, paths))


def through_door(broker: Broker, content: bytes) -> str:
    """A confined task can't write such a file, so its worker does. Returns the path."""
    return broker.run(command(str, HAND_OVER, content))
