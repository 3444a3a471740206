"""A launch that comes through a door."""

import re
from collections.abc import Callable

import msgspec

from pitasks.broker.door.grant import Arguments
from pitasks.broker.rq_jobs import new_job
from pitasks.broker.stored import About, Spec, TaskState
from pitasks.machine.identity import digest
from pitasks.records import limits
from pitasks.records.errors import Refused
from pitasks.records.resources import is_stored_form
from pitasks.records.results import Head

# Of a new task's state, what its launcher may choose beyond its record.
_LAUNCHERS_FIELDS = ("envelope", "detach", "stdin", "map", "max_cost", "priority", "needs", "retries")


def make_anew(
    arguments: Arguments, parent: TaskState, adjust: Callable[[TaskState, Spec], None], *, key_scope: bytes
) -> None:
    """Its state and job could otherwise claim anything. `adjust` holds the new ones to the grant's own limits."""
    given = msgspec.json.decode(arguments["state"][0], type=TaskState)
    spec = msgspec.msgpack.decode(arguments["spec"][0], type=Spec)
    if not (re.fullmatch(r"[abm][0-9a-f]{14}", given.id) and re.fullmatch(r"@?[\w.-]{1,200}", given.queue, re.A)):
        raise Refused("the task's id or queue is not well formed")
    if given.subagent != (spec.agent is not None) or given.subagent != given.id.startswith("a"):
        raise Refused("the task's kind does not fit its work")
    if bool(given.map) != given.id.startswith("m") or (given.map and given.map.total > limits.MAP_ITEMS_MOST):
        raise Refused("the map is not well formed")
    if not (abs(given.priority) <= 1 and 0 <= given.retries <= limits.RETRIES and is_stored_form(given.needs)):
        raise Refused("the task's priority, retries or needs are not well formed")
    kept = {name: getattr(given, name) for name in (*Head.__struct_fields__, *_LAUNCHERS_FIELDS)}
    state = TaskState(**kept, phase="queued", session=arguments["caller"][0].decode(), parent=parent.id)
    state.user, state.has_workspace = parent.user, spec.workspace is not None
    adjust(state, spec)
    state.env_file, job = spec.env_file or None, new_job(state.id)
    arguments["state"], arguments["spec"] = [msgspec.json.encode(state)], [msgspec.msgpack.encode(spec)]
    arguments["job"] = [job.data.encode(), job.created_at.encode()]
    about = msgspec.json.decode(arguments["about"][0], type=About)
    arguments["about"] = [msgspec.json.encode(msgspec.structs.replace(about, is_from_sandbox=True))]
    if key_scope and arguments["key"] != [b""]:  # So that it can't take a key from a task with more rights.
        arguments["key"] = [digest(arguments["key"][0], key_scope).encode()]
