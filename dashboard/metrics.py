"""The same figures for Prometheus. No label names a task or a session, so the number of series stays small."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar, get_args

from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric

from pitasks.dashboard.overview import free_slots, pools, total_cost, worker_state
from pitasks.dashboard.watch import Watch
from pitasks.records.errors import BrokerError
from pitasks.records.states import OUTCOME_KIND
from pitasks.relay.messages import DeliveryState

Labels = TypeVar("Labels", bound=tuple[str, ...])


class Metrics:
    def __init__(self, watch: Watch) -> None:
        self._watch = watch

    def collect(self) -> list[Metric]:
        try:
            with self._watch.current() as watch:
                found = [*_work(watch), *_fleet(watch)]
        except BrokerError:
            found = []
        return [GaugeMetricFamily("pitasks_broker_up", "1 if the broker answers", int(bool(found))), *found]


def _work(watch: Watch) -> Iterator[Metric]:
    sessions = watch.sessions.values()
    tasks = sum((one.states for one in sessions), Counter())
    messages = sum((one.message_states for one in sessions), Counter())
    states = Counter(str(one.info.state) for one in sessions)
    yield CounterMetricFamily("pitasks_launches", "Tasks launched", watch.launched)
    yield GaugeMetricFamily("pitasks_tasks_blocked", "Tasks that wait for another task", watch.blocked)
    yield _by_state(
        "tasks_listed", "Tasks in the lists of sessions", tasks, ("queued", "running", "unreachable", *OUTCOME_KIND)
    )
    yield _by_state("messages", "Messages that are not acknowledged", messages, get_args(DeliveryState))
    yield _by_state("sessions", "Sessions that are not closed", states, ("open", "away", "ownerless", "closing"))
    yield GaugeMetricFamily("pitasks_cost_dollars", "Spent by the sessions in view", total_cost(watch) or 0)
    schedules = Counter("failing" if one.error else "paused" if one.paused else "active" for one in watch.schedules)
    yield _by_state("schedules", "Schedules", schedules, ("active", "paused", "failing"))


def _fleet(watch: Watch) -> Iterator[Metric]:
    queues, workers = watch.queues, watch.workers
    states = Counter(worker_state(watch, worker) for worker in workers)
    slots = {(worker.name, pool.name): pool for worker in workers for pool in pools(worker)}
    yield _gauge("queue_depth", "Tasks queued", "queue", {(one.name,): one.queued for one in queues})
    yield _gauge("queue_workers", "Workers that serve it", "queue", {(one.name,): one.workers for one in queues})
    free = {(one.name,): free_slots(watch, one.name) for one in queues}
    yield _gauge("queue_free_slots", "Shell tasks that could start now", "queue", free)
    yield _by_state("workers", "Workers", states, ("serving", "draining", "silent"))
    yield _gauge("worker_running", "Tasks running", "worker host", {(w.name, w.host): w.running for w in workers})
    yield _gauge("worker_slots", "Slots", "worker pool", {key: pool.size for key, pool in slots.items()})
    yield _gauge("worker_slots_used", "Slots in use", "worker pool", {key: pool.used for key, pool in slots.items()})


def _by_state(name: str, meaning: str, counts: Counter[str], states: Iterable[str]) -> Metric:
    return _gauge(name, meaning, "state", {(state,): counts[state] for state in states})


def _gauge(name: str, meaning: str, labels: str, values: Mapping[Labels, int]) -> Metric:
    family = GaugeMetricFamily(f"pitasks_{name}", meaning, labels=labels.split())
    for label_values, value in values.items():
        family.add_metric(label_values, value)
    return family
