"""Checks the broker and the workers. Each finding that is not `ok` comes with its fix."""

import contextlib
import time
from collections.abc import Iterator
from itertools import chain
from typing import Literal

from msgspec import Struct

from pitasks.broker import clones, fleet, stalls, strays, tasks
from pitasks.broker.connection import Broker, connect
from pitasks.broker.queues import no_worker
from pitasks.broker.safety import unsafe_reasons
from pitasks.machine import settings
from pitasks.machine.identity import new_token
from pitasks.records.errors import PitasksError, Refused, in_terms
from pitasks.records.limits import MIB
from pitasks.records.results import Result
from pitasks.records.version import VERSION
from pitasks.remote.managing import list_machines
from pitasks.session import Session

_NEARLY_FULL = 0.9
_TRIAL_SECONDS = 10


class Finding(Struct):
    """A `problem` stops something from working now. A `warning` may, later or for some uses."""

    level: Literal["ok", "warning", "problem"]
    subject: str
    text: str
    fix: str | None = None


def problem(subject: str, error: PitasksError) -> Finding:
    return Finding("problem", subject, in_terms(error.cause), in_terms(error.fix) or "mend that")


def check_broker(url: str | None = None) -> Iterator[Finding]:
    """Stops at the first thing that makes the rest unknowable."""
    try:
        broker = connect(url)
        tasks.look(broker, [""])  # A script, so that another stored format or too narrow an ACL shows here.
        is_sound = True
        for finding in chain(_server(broker), _machines(broker), _workers(broker)):
            is_sound &= finding.level != "problem"
            yield finding
        if clones.has_copied_worker(broker) or clones.has_copied_owner(broker):
            yield problem("machine", Refused(clones.CLASH))
        elif is_sound:
            yield from _launch(broker, url)
    except PitasksError as error:
        yield problem("broker", error)


def _server(broker: Broker) -> Iterator[Finding]:
    info = broker.info("server", "memory", "persistence")
    program = f"Valkey {info['valkey_version']}" if "valkey_version" in info else f"Redis {info['redis_version']}"
    yield Finding("ok", "broker", f"{program} answers at {broker.address}" + " (private)" * bool(broker.embedded))
    reasons = unsafe_reasons(broker)
    yield from (problem("safety", Refused(f"workers refuse this broker: {reason}")) for reason in reasons)
    if not reasons:
        yield Finding("ok", "safety", "it evicts nothing, and is closed to strangers")
    yield _persistence(info)
    used, most = int(info["used_memory"]), int(info["maxmemory"])
    if most and used > _NEARLY_FULL * most:
        text = f"it uses {used / MIB:.1f} of its {most / MIB:.1f} MiB, and refuses launches when full"
        yield Finding("problem" if used >= most else "warning", "memory", text, "raise `maxmemory`")


def _persistence(info: dict[str, str]) -> Finding:
    if "err" in (info.get("aof_last_write_status"), info.get("rdb_last_bgsave_status")):
        return Finding("problem", "persistence", "its last write to disk failed", "free some space on its disk")
    if info.get("aof_enabled") == "1":
        return Finding("ok", "persistence", "the append-only file is on")
    fix = "run `CONFIG SET appendonly yes`, and put `appendonly yes` in its configuration"
    return Finding("warning", "persistence", "the append-only file is off, so a crash loses tasks and results", fix)


def _machines(broker: Broker) -> Iterator[Finding]:
    """One that is away holds up only its own tasks."""
    for machine in list_machines(broker) if broker.embedded else ():
        if machine.state == "disconnected":
            cause, _, fix = (machine.trouble or "").partition("; ")
            yield Finding("warning", "machines", f"{machine.name}: {cause}", fix or "wait a moment")
        else:
            yield Finding("ok", "machines", f"{machine.name} is {machine.state}")


def _workers(broker: Broker) -> Iterator[Finding]:
    workers, queues = fleet.list_workers(broker), fleet.list_queues(broker)
    if silent := _silent(broker, workers):
        text = f"no sign of life for {stalls.SILENT_SECONDS}s from {', '.join(silent)}"
        yield Finding("problem", "workers", text, "check its machine, and start `pitasks-worker` there again")
    elif workers:
        yield Finding("ok", "workers", f"{len(workers)} on {', '.join(sorted({one.host for one in workers}))}")
    for name, trouble in stalls.troubles(broker, workers).items():
        yield Finding("problem", "duties", f"worker {name}: {trouble}", "mend the cause, or restart that worker")
    others = [worker for worker in workers if worker.version != VERSION and not worker.draining]
    for version in dict.fromkeys(worker.version for worker in others):
        names = [worker.name for worker in others if worker.version == version]
        text = f"this is pitasks {VERSION}, and {version} runs as {', '.join(names)}"
        yield Finding("warning", "versions", text, "upgrade the older one, then restart its workers with SIGTERM")
    if fleet.is_suspended(broker):
        yield Finding("problem", "queues", "RQ is suspended, so no task starts", "run `rq resume` on this broker")
    if count := strays.cancel_strays(broker, every_ms=0):
        text = f"waiting tasks are being cancelled, since their RQ jobs have gone: {count:,}"
        yield Finding("problem", "queues", text, "launch them again, and give any `rq worker` `-S json`")
    stuck = [queue for queue in queues if not queue.workers and fleet.unserved_notice(broker, queue.name)]
    for queue in stuck:
        yield problem("queues", Refused(f"{queue.queued:,} {fleet.unserved_notice(broker, queue.name)}"))
    here = fleet.queue_name("here")
    if here not in (queue.name for queue in stuck) and fleet.unserved_notice(broker, here):
        text = "no worker serves this machine, so a launch with no --on would wait"
        yield Finding("warning", "queues", text, "start `pitasks-worker` here, or set PITASKS_ON to a served queue")
    elif not stuck:
        yield Finding("ok", "queues", "every queue that holds a task has a worker")


def _launch(broker: Broker, url: str | None) -> Iterator[Finding]:
    """Runs a real task where a launch with no --on would, which shows whatever else could hold one up."""
    queue = fleet.queue_name(settings.setting("on"))
    if fleet.unserved_notice(broker, queue):
        if queue != fleet.queue_name("here"):  # That one has been reported.
            yield problem("launch", Refused(f"a task would wait, as {no_worker(queue)}"))
        return
    try:
        with (
            contextlib.closing(stalls.StallWatch(broker)) as watch,
            Session(f"doctor-{new_token()}", url, peers=False) as session,
        ):
            task = session.run("true", name="doctor", cwd="/", notify=False)
            for _ in range(_TRIAL_SECONDS):
                with contextlib.suppress(TimeoutError):
                    yield _trial(result := task.wait(1))
                    if result.ok:
                        yield _sandbox_trial(session)
                    return
                for why in watch.look([task.id]):
                    yield problem("launch", Refused(f"a task would wait, as {why}"))
                    return
            text = f"a task that does nothing was still {task.result().state} after {_TRIAL_SECONDS}s"
            yield Finding("problem", "launch", text, "look at its worker's log, and restart that worker")
    except PitasksError as error:
        yield problem("launch", error)


def _trial(result: Result) -> Finding:
    if result.ok:
        return Finding("ok", "launch", f"a task ran on {result.host}")
    text = f"a task that does nothing ended as {result.state}: {result.error or result.output.strip()}"
    return Finding("problem", "launch", text, f"mend that on {result.host}")


def _sandbox_trial(session: Session) -> Finding:
    task = session.run("true", name="doctor", cwd="/", notify=False, sandbox="read-only", network=False)
    try:
        result = task.wait(_TRIAL_SECONDS)
    except TimeoutError:
        text = f"a sandboxed task that does nothing had not ended after {_TRIAL_SECONDS}s"
        return Finding("warning", "sandbox", text, "look at its worker's log")
    if result.ok:
        return Finding("ok", "sandbox", f"a sandboxed task ran on {result.host}")
    cause, _, fix = (result.error or result.output.strip()).partition("; ")
    return Finding("warning", "sandbox", f"sandboxed tasks fail: {cause}", fix or f"mend that on {result.host}")


def _silent(broker: Broker, workers: list[fleet.WorkerInfo]) -> list[str]:
    """A worker whose machine has vanished stays enrolled until someone has watched its lease run out."""
    unmoved, deadline = {(one.name, one.beat) for one in workers}, time.monotonic() + stalls.SILENT_SECONDS
    while unmoved and time.monotonic() < deadline:
        time.sleep(0.05)
        unmoved &= {(one.name, one.beat) for one in fleet.list_workers(broker)}
    return sorted(name for name, _ in unmoved)
