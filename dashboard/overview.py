"""What the first page shows: what runs where, what is stuck and why, and what it has cost."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from pitasks.broker.fleet import WorkerInfo, queue_label
from pitasks.broker.schedules import Schedule
from pitasks.broker.stored import Progress
from pitasks.dashboard.rows import TaskRow
from pitasks.dashboard.trees import Forest, session_label
from pitasks.dashboard.watch import Watch
from pitasks.records.text import one_line, plural

# The states in which a message stays until someone acts, worst first.
_STUCK = ("uncertain", "undecodable", "rejected", "withheld")
_RESENDABLE = ("uncertain", "rejected", "withheld")
_MESSAGES_SHOWN = 30
_TIME_STEPS = 100
_CROWD = 100
_BARS_PER_WORKER = 300
_PAST_WORKERS = 6


class Pool(NamedTuple):
    name: str
    used: int
    size: int


def overview(watch: Watch, *, search: str = "", limit: int = 30, window_ms: int = 900_000) -> dict[str, Any]:
    sessions, session_count = Forest(watch).sessions(search, limit)
    messages = [(name, id, one) for name, session in watch.sessions.items() for id, one in session.messages.items()]
    worst = heapq.nsmallest(_MESSAGES_SHOWN, messages, key=lambda one: (one[2].state not in _STUCK, one[2].entry))
    return {
        "now": watch.now,
        "running": sum(worker.running for worker in watch.workers),
        "queued": sum(queue.queued for queue in watch.queues) + watch.blocked,
        "cost": total_cost(watch),
        "attention": list(_attention(watch)),
        "sessions": sessions,
        "sessionCount": session_count,
        "timeline": _timeline(watch, watch.now - window_ms),
        "workers": [_worker(watch, worker) for worker in watch.workers],
        "queues": list(_queues(watch)),
        "schedules": [_schedule(schedule) for schedule in watch.schedules],
        "messages": [_message(watch, *message) for message in worst],
        "messageCount": len(messages),
    }


def total_cost(watch: Watch) -> float | None:
    """What a child's session spends is charged to its parent's too, so only the topmost are summed."""
    costs = [one.info.cost for one in watch.sessions.values() if one.info.cost is not None and not one.info.parent]
    return round(sum(costs), 10) if costs else None


def pools(worker: WorkerInfo) -> list[Pool]:
    sizes = {"own": worker.own} if worker.one_cap else {"own": worker.own, "shell": worker.shell, "agent": worker.agent}
    return [Pool(name, worker.used[name], size) for name, size in sizes.items()]


def worker_state(watch: Watch, worker: WorkerInfo) -> str:
    return "silent" if worker.name in watch.silent_workers else "draining" if worker.draining else "serving"


def free_slots(watch: Watch, queue: str) -> int:
    """How many more shell tasks from this queue could start now."""
    free = 0
    for worker in watch.workers:
        if queue in worker.queues and worker_state(watch, worker) == "serving" and not watch.is_suspended:
            pool = pools(worker)[0 if worker.one_cap or queue in (worker.queues[0], worker.host) else 1]
            free += max(0, pool.size - pool.used)
    return free


def _message(watch: Watch, session: str, id: str, message: Progress) -> dict[str, Any]:
    task = watch.tasks.get(message.task or "")
    return {
        "id": id,
        "session": session,
        "sessionLabel": session_label(watch, session),
        "role": message.role or ("mail" if message.sender else "message"),
        "task": message.task,
        "name": task.name if task else message.task or message.sender,
        "state": message.state,
        "why": one_line(message.why or "", 300),
        "sentAt": int(message.entry.partition("-")[0]),
        "canResend": message.state in _RESENDABLE,
    }


def _attention(watch: Watch) -> Iterator[tuple[str, str]]:
    """What is stuck, and why."""
    if watch.is_suspended:
        yield "All queues", "suspended, so no task starts; run `rq resume`"
    for queue in watch.queues:
        if queue.name in watch.unserved:
            yield plural(queue.queued, "task"), watch.unserved[queue.name]
    for worker in watch.workers:
        if worker.name in watch.silent_workers:
            which = f"its tasks ({worker.running})" if worker.loses_all else "its tasks from shared queues"
            fate = f"{which} will be lost unless it is back within its lease of {worker.lease:g}s"
            if worker.unreachable_since:
                fate = f"its tasks ({worker.running}) wait for it, unless `pitasks kill --force` gives them up"
            yield f"Worker {worker.name}", f"has stopped answering; {fate}"
    for name, session in watch.sessions.items():
        if session.info.state == "away" and (count := session.message_states.total()):
            yield f"Session {session_label(watch, name)}", f"is away, with {plural(count, 'message')} waiting for it"
    counts = sum((session.message_states for session in watch.sessions.values()), Counter())
    for state in _STUCK:
        if count := counts[state]:
            yield plural(count, f"{state} message"), "not placed in a conversation; see why under Relay"
    for schedule in watch.schedules:
        if schedule.error:
            yield f"Schedule {one_line(schedule.name)}", f"failed to launch: {one_line(schedule.error, 300)}"


def _timeline(watch: Watch, since: int) -> list[dict[str, Any]]:
    """A track for each worker, and for the last few that have gone."""
    rows: defaultdict[str, list[TaskRow]] = defaultdict(list)
    for row in watch.tasks.values():
        if row.worker and (not row.ended_at or row.ended_at >= since):
            rows[row.worker].append(row)
    present = [worker.name for worker in watch.workers]
    past = heapq.nlargest(_PAST_WORKERS, rows.keys() - present, lambda name: max(r.last_moved_at for r in rows[name]))
    tracks = []
    for name in present + past:
        bars = _thinned(rows[name], step=max(1, (watch.now - since) // _TIME_STEPS))
        tracks.append({"worker": name, "gone": name in past, "tasks": bars, "count": len(rows[name])})
    return tracks


def _thinned(rows: list[TaskRow], step: int) -> list[TaskRow]:
    """In a crowd, one bar stands for those that would look the same. Running tasks come first, then bad endings."""
    if len(rows) > _CROWD:
        alike = {((row.started_at or 0) // step, (row.ended_at or 0) // step, row.state): row for row in rows}
        rows = list({row.id: row for row in (*alike.values(), *(row for row in rows if not row.ended_at))}.values())
    return heapq.nsmallest(
        _BARS_PER_WORKER, rows, key=lambda row: (bool(row.ended_at), row.state == "completed", -row.last_moved_at)
    )


def _worker(watch: Watch, worker: WorkerInfo) -> dict[str, Any]:
    return {
        "name": worker.name,
        "host": worker.host,
        "state": worker_state(watch, worker),
        "running": worker.running,
        "pools": pools(worker),
        "oneCap": worker.one_cap,
    }


def _queues(watch: Watch) -> Iterator[dict[str, Any]]:
    """A machine's own queues, while empty, say nothing that its worker's row doesn't."""
    own = {name for worker in watch.workers for name in (worker.queues[0], worker.host)}
    for queue in watch.queues:
        if (name := queue_label(queue.name)) not in own or queue.queued:
            free = free_slots(watch, queue.name)
            yield {"name": name, "queued": queue.queued, "workers": queue.workers, "free": free}


def _schedule(schedule: Schedule) -> dict[str, Any]:
    return {
        "id": schedule.id,
        "name": one_line(schedule.name),
        "when": schedule.when,
        "nextAt": None if schedule.paused else schedule.next_at,
        "lastTask": schedule.last_task,
        "runs": schedule.runs,
        "skips": schedule.skips,
        "failing": bool(schedule.error),
    }
