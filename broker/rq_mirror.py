"""Keeps RQ's view of a worker and its jobs up to date, in batches and off the path from exit to result."""

import os
import time
from collections.abc import Callable
from urllib.parse import quote, urlencode

import msgspec
from redis import RedisError, SSLConnection
from rq import Worker, get_current_job, worker_registration
from rq.job import JobStatus
from rq.registry import FailedJobRegistry, FinishedJobRegistry, StartedJobRegistry
from rq.utils import now

from pitasks.broker import keys
from pitasks.broker.address import Address
from pitasks.broker.connection import Broker
from pitasks.broker.fleet import WorkerPlan
from pitasks.broker.requests import Request, open_to, script
from pitasks.broker.rq_jobs import timestamp
from pitasks.records import limits
from pitasks.records.errors import BrokerDown

# Few enough that Redis is done with them before the quickest task ends.
_ROWS_AT_ONCE = 12
_FIELDS = frozenset(("status", "started_at", "ended_at", "worker_name"))


@open_to("workers", worker="worker", rows="job_rows")
@script
def _mirror_jobs(*, worker: str, rows: bytes) -> None:
    """RQ's bookkeeping for a batch of a worker's tasks. Nothing is ever decided from it.

    Each row is a task id, a registry with its member and score, whether the task is still running, and job fields.
    """


def rows_within(rows: bytes, queues: list[str], own_among: Callable[[list[bytes]], set[bytes]]) -> bytes:
    """For a door: the rows that touch only these queues' registries, and the usual fields of its own tasks' jobs."""
    kinds = (StartedJobRegistry, FinishedJobRegistry, FailedJobRegistry)
    registries = {kind.key_template.format(keys.RQ_PREFIX + queue) for kind in kinds for queue in queues}
    given = msgspec.json.decode(rows, type=list[tuple[str, str, str, str, bool, list[str]]])
    own = own_among([row[0].encode() for row in given])

    def is_allowed(task_id: str, registry: str, member: str, score: str, _: bool, fields: list[str]) -> bool:
        is_usual = registry in registries and member.startswith(task_id) and _FIELDS.issuperset(fields[::2])
        return is_usual and task_id.encode() in own

    return msgspec.json.encode([row for row in given if is_allowed(*row)])


class Mirror(Worker):
    """The worker as `rq info` sees it. Its jobs are run by the supervisor, never by RQ's forking loop."""

    def __init__(self, broker: Broker, plan: WorkerPlan) -> None:
        queues, redis = [keys.RQ_PREFIX + queue for queue in plan.queues], broker.address.redis()
        super().__init__(queues, plan.name, connection=redis, worker_ttl=20, prepare_for_work=False)
        self.hostname, self.pid, self.birth_date = plan.host, os.getpid(), now()
        self._rows: list[tuple[object, ...]] = []

    def announce(self, *, is_busy: bool) -> None:
        """Birth and heartbeat in one, so that it also mends whatever an outage let expire. This blocks."""
        with self.connection.pipeline(transaction=False) as pipeline:
            self.heartbeat(pipeline=pipeline)
            counts = {"successful_job_count": self.successful_job_count, "failed_job_count": self.failed_job_count}
            pipeline.hset(self.key, mapping=self.serialize() | counts)
            self.set_state("busy" if is_busy else "idle", pipeline)
            worker_registration.register(self, pipeline)
            pipeline.sadd(keys.RQ_QUEUES, *self.queue_keys())
            try:
                pipeline.execute()
            except RedisError as error:
                raise BrokerDown(f"RQ's view of this worker was not renewed: {error}") from error

    def follow(self, plan: WorkerPlan) -> None:
        """After a change of its host's name."""
        self.hostname = plan.host
        self.queues = [self.queue_class(keys.RQ_PREFIX + queue, self.connection) for queue in plan.queues]

    def drop_idle_connections(self) -> None:
        self.connection.connection_pool.disconnect(inuse_connections=False)

    def started(self, task_id: str, queue: str, at: float) -> None:
        # With no expiry: RQ fails a started job whose entry has expired, and pitasks has its own leases.
        registry = StartedJobRegistry.key_template.format(keys.RQ_PREFIX + queue)
        fields = ("status", JobStatus.STARTED.value, "started_at", timestamp(at), "worker_name", self.name)
        self._rows.append((task_id, registry, f"{task_id}:{self.name}", "+inf", True, fields))

    def ended(self, task_id: str, queue: str, started_at: float, *, is_completed: bool) -> None:
        at = time.time()
        self.successful_job_count += is_completed
        self.failed_job_count += not is_completed
        kind = FinishedJobRegistry if is_completed else FailedJobRegistry
        registry = kind.key_template.format(keys.RQ_PREFIX + queue)
        fields = ("started_at", timestamp(started_at), "ended_at", timestamp(at), "worker_name", self.name)
        self._rows.append((task_id, registry, task_id, str(int(at) + limits.RETENTION_SECONDS), False, fields))

    @property
    def is_due(self) -> bool:
        return len(self._rows) >= _ROWS_AT_ONCE

    def take_batch(self) -> Request[None] | None:
        rows, self._rows = self._rows, []
        return _mirror_jobs(worker=self.name, rows=msgspec.json.encode(rows)) if rows else None


def address_of_current_job() -> Address:
    """In a stock RQ worker: the Redis that it works for."""
    job = get_current_job()
    assert job is not None
    pool = job.connection.connection_pool
    given = pool.connection_kwargs
    login = ""
    if given.get("password"):
        login = f"{quote(given.get('username') or '', safe='')}:{quote(given['password'], safe='')}@"
    names = ("db", "ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
    query = urlencode({name: given[name] for name in names if given.get(name)})
    if given.get("path"):
        return Address(f"unix://{login}{quote(given['path'])}?{query}")
    scheme = "rediss" if issubclass(pool.connection_class, SSLConnection) else "redis"
    host = f"[{given['host']}]" if ":" in given["host"] else given["host"]
    return Address(f"{scheme}://{login}{host}:{given.get('port', 6379)}?{query}")
