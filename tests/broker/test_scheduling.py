"""Which task starts next, and where. The test plays the workers, so it decides when each task ends."""

import random
from collections import Counter

import msgspec
import pytest

import pitasks
from pitasks.broker import keys, queues, tasks, working
from pitasks.broker.fleet import report_gauges
from pitasks.broker.requests import each
from pitasks.broker.rq_jobs import new_job
from pitasks.broker.stored import About, Spec
from pitasks.records.resources import parse_amounts
from pitasks.workers.options import Options

QUEUE = "default"


class Fleet:
    """Launches tasks and plays workers. A worker claims only when it is woken, as it does between heartbeats."""

    def __init__(self, broker):
        self.broker, self.plans, self.running, self.started = broker, {}, {}, []
        self._sessions = {}
        self._model = self.session("model").run("x", on="unserved").details().state

    def session(self, name):
        if name not in self._sessions:
            self._sessions[name] = pitasks.Session(name, join=True)
        return self._sessions[name]

    def add_worker(self, name, has, machine=None, slots=None):
        plan = Options(self.broker.address, slots=slots, has={"gpu": 0, **parse_amounts(has, "has")}).new_plan()
        plan.name, plan.machine, plan.queues = name, machine or name, [f"@{machine or name}", QUEUE]
        self.plans[name] = plan
        self.broker.run(working.enrol(link="link", plan=plan))
        self.claim(name)

    def launch(self, session="a", count=1, queue=QUEUE, **fields):
        session, requests, ids = self.session(session), [], [tasks.new_task_id(subagent=False) for _ in range(count)]
        for task_id in ids:
            state = msgspec.structs.replace(self._model, id=task_id, session=session.id, queue=queue, **fields)
            who = {"caller": session.caller, "profile": session.profile}
            work = {"spec": Spec(cwd=b"/", machine=""), "about": About(), "job": new_job(task_id)}
            requests.append(tasks.launch(**who, **work, state=state))
        self.broker.run(each(requests))
        return ids

    def _note(self, claimed):
        self.running |= {task.state.id: task.state for task in claimed}
        self.started += [task.state.id for task in claimed]

    def claim(self, name):
        self._note(self.broker.run(working.claim(worker=name, link="link"))[1])

    def answer_wake_ups(self, order=list):
        while woken := [name for name in order(self.plans) if self.broker.call("EXISTS", keys.WAKE_UPS + name)]:
            self.broker.call("DEL", keys.WAKE_UPS + woken[0])
            self.claim(woken[0])

    def finish(self, task_id, reason="completed", state=None):
        state = state or self.running.pop(task_id)
        done = working.Finished(task_id, reason, msgspec.Raw(b"{}"), number=state.attempt_number)
        self._note(self.broker.run(working.finish(worker=state.worker, link="link", outcomes=[done])))

    def next_starts(self, count):
        """Ends the oldest task, that many times."""
        before = len(self.started)
        for _ in range(count):
            self.finish(next(iter(self.running)))
            self.answer_wake_ups()
        return self.started[before:]

    def waits(self, task_id):
        return queues.standings(self.broker, [task_id])[task_id].brief

    def workers_of(self, ids):
        return sorted(self.running[task_id].worker for task_id in ids)


@pytest.fixture
def fleet(server, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return Fleet(server.broker)


def test_one_task_behind_another_sessions_5000_starts_at_the_next_free_slot(fleet):
    fleet.add_worker("w", "cpu=2")
    bulk = fleet.launch("bulk", 5000)
    fleet.answer_wake_ups()
    for fields in ({}, {}, {"needs": "cpu=1"}):
        [single] = fleet.launch("single", **fields)
        assert fleet.waits(single).endswith(", 0 ahead")
        assert fleet.next_starts(1) == [single]
        fleet.next_starts(2)
    assert fleet.waits(bulk[-1]) == f"a slot, {4999 - len(set(bulk) & set(fleet.started)):,} ahead"
    others = fleet.launch("other", 5)
    order = fleet.next_starts(10)
    assert order[::2] == others and [one for one in fleet.started if one in set(bulk)] == bulk[:13]


def test_single_tasks_start_in_launch_order_and_a_stream_of_new_sessions_starves_nobody(fleet):
    fleet.add_worker("w", "cpu=1")
    fleet.launch("first")
    fleet.answer_wake_ups()
    singles = [fleet.launch(f"single-{number}")[0] for number in range(5)]
    assert fleet.next_starts(5) == singles
    bulk = fleet.launch("bulk", 3)
    for number in range(60):
        fleet.launch(f"new-{number}")
        fleet.next_starts(1)
    assert set(bulk) <= set(fleet.started)


def test_priority_comes_before_shares_and_across_queues(fleet):
    [low], normal = fleet.launch("a", priority=-1), fleet.launch("b", 2)
    high = fleet.launch("b", 2, priority=1, queue="@w")
    fleet.add_worker("w", "cpu=1", slots=1)
    fleet.next_starts(4)
    assert fleet.started == [*high, *normal, low]
    assert fleet.broker.call("KEYS", keys.LANES + "*") == []


@pytest.mark.parametrize("order", [list, lambda names: list(names)[::-1]], ids=["small first", "large first"])
def test_tasks_go_to_the_least_loaded_worker_whichever_looks_first(fleet, order):
    fleet.add_worker("a-small", "cpu=2")
    fleet.add_worker("b-large", "cpu=8")
    shards = fleet.launch(count=2)
    fleet.answer_wake_ups(order)
    assert fleet.workers_of(shards) == ["a-small", "b-large"]
    more = fleet.launch(count=3)
    fleet.answer_wake_ups(order)
    assert fleet.workers_of(more) == ["b-large"] * 3
    fleet.next_starts(5)

    for warm in fleet.plans:  # A warm worker wins a tie, but not against one that is idle while it is busy.
        first = fleet.launch(prefers=[warm])
        fleet.answer_wake_ups(order)
        second = fleet.launch(prefers=[warm])
        fleet.answer_wake_ups(order)
        assert fleet.workers_of(first) == [warm] != fleet.workers_of(second)
        fleet.next_starts(2)


def test_a_task_is_not_left_for_a_worker_that_is_deaf_or_short_of_memory(fleet):
    for name in ("busy", "dead", "short"):
        fleet.add_worker(name, "cpu=4")
    fleet.launch(queue="@busy")
    fleet.claim("busy")
    fleet.broker.run(report_gauges(worker="short", load=0, free=1, short=True))
    [task] = fleet.launch()
    for name in ("short", "busy"):
        fleet.claim(name)
    assert task not in fleet.running
    fleet.broker.call("PEXPIRE", keys.WAKE_UPS + "dead", 59_000)  # Its wake-up has lain there for a second.
    fleet.claim("busy")
    assert fleet.workers_of([task]) == ["busy"]


def test_plain_tasks_and_gpu_tasks_do_not_hold_each_other_up(fleet):
    fleet.add_worker("w", "cpu=2,gpu=2")
    fleet.add_worker("sibling", "cpu=1,gpu=2", machine="w")
    plain = fleet.launch(count=9)
    fleet.answer_wake_ups()
    gpu = fleet.launch(count=3, needs="gpu=1")
    fleet.answer_wake_ups()
    assert [fleet.running[task].attempt.gpus for task in gpu[:2]] == [["0"], ["1"]]
    assert fleet.waits(gpu[2]) == "gpu, 0 ahead"
    fleet.launch(needs="cpu=2,gpu=2")
    assert fleet.next_starts(3) == plain[3:6]


def test_room_is_kept_for_a_large_task_but_not_when_a_waiting_parent_has_what_it_needs(fleet):
    fleet.add_worker("w", "cpu=4,mem=8G")
    small = fleet.launch(count=4)
    fleet.answer_wake_ups()
    [large], later = fleet.launch(needs="cpu=4"), fleet.launch("b", 20)
    fleet.answer_wake_ups()
    assert fleet.next_starts(3) == []
    assert (fleet.waits(large), fleet.waits(later[0])) == ("cpu, 0 ahead", "a larger task, 1 ahead")
    assert fleet.next_starts(2) == [large, *later[:4]] and fleet.started[:4] == small

    gigabytes = lambda count: f"mem={count * 2**30}"  # noqa: E731
    [parent] = fleet.launch(queue="@w", needs=gigabytes(4))
    fleet.answer_wake_ups()
    [large] = fleet.launch(queue="@w", needs=gigabytes(8))
    [child] = fleet.launch(queue="@w", needs=gigabytes(1), parent=parent)
    fleet.answer_wake_ups()
    assert child in fleet.running and large not in fleet.running


def test_an_old_attempt_cannot_report_or_write_for_a_new_one(fleet):
    fleet.add_worker("w", "cpu=1")
    [task] = fleet.launch(retries=1)
    fleet.answer_wake_ups()
    old = fleet.running[task]
    fleet.finish(task, "failed")
    fleet.broker.call("ZADD", keys.RETRYING, "XX", 0, task)
    tasks.release_retries(fleet.broker)
    fleet.answer_wake_ups()
    fleet.broker.run(working.append_log("w", task, "out", lambda start, end: [(0, b"old")], 0, 3, 1))
    fleet.broker.run(tasks.emit(id=task, role="ready", message=f"ready-{task}", envelope=b"{}", number=1))
    fleet.finish(task, "completed", old)
    state = tasks.look_at(fleet.broker, task).state
    assert (state.phase, state.attempt.number, state.attempt.out_size, state.ready) == ("started", 2, 0, False)


def test_a_queue_takes_200_different_needs_and_no_more(fleet):
    ids = [fleet.launch(needs=f"licence={number + 1}")[0] for number in range(200)]
    with pytest.raises(pitasks.Refused, match="200 different needs"):
        fleet.launch(needs="licence=201")
    fleet.launch(needs="licence=200")
    assert sorted(standing.ahead for standing in queues.standings(fleet.broker, ids).values()) == list(range(200))


SIZES = {"small": "cpu=2,mem=4G,licence=1", "medium": "cpu=4,mem=8G,gpu=1", "large": "cpu=6,mem=16G,gpu=3,licence=2"}
SMALL = [None, None, None, "cpu=1", "cpu=2", f"mem={2**30}", f"cpu=1,mem={3 * 2**30}", "gpu=1", "licence=1"]
LARGE = ["cpu=6", f"mem={16 * 2**30}", "gpu=3", "licence=2", f"cpu=6,gpu=3,licence=2,mem={16 * 2**30}"]


def check_commitments(fleet):
    for name, plan in fleet.plans.items():
        its = [state for state in fleet.running.values() if state.worker == name]
        used = Counter()
        for state in its:
            needs = parse_amounts(state.needs or "", "needs")
            is_on_a_cpu = state.queue == QUEUE and "gpu" not in needs
            used.update({"cpu": int(is_on_a_cpu)} | needs)
            assert len(state.attempt.gpus or ()) == needs.get("gpu", 0)
        assert all(amount <= plan.has.get(resource, 0) for resource, amount in used.items()), (name, used)
        devices = [device for state in its for device in state.attempt.gpus or ()]
        assert len(set(devices)) == len(devices)


@pytest.mark.parametrize("seed", range(4))
def test_no_resource_is_ever_over_committed_and_no_task_starves(fleet, seed):
    """Small tasks arrive for as long as any of the first tasks waits, and always outnumber the room for them."""
    chance, waiting = random.Random(seed), set()
    for name, has in SIZES.items():
        fleet.add_worker(name, has)

    def launch(needs):
        queue = chance.choice([QUEUE, QUEUE, "@large"])
        [task] = fleet.launch(chance.choice("abc"), queue=queue, needs=needs, retries=chance.choice([0, 0, 1]))
        waiting.add(task)
        return task

    def step():
        if fleet.running:
            fleet.finish(chance.choice(list(fleet.running)), chance.choice(["completed"] * 4 + ["failed"]))
        check_commitments(fleet)
        for task in fleet.broker.call("ZRANGE", keys.RETRYING, 0, -1):
            fleet.broker.call("ZADD", keys.RETRYING, "XX", 0, task)
            tasks.release_retries(fleet.broker)
        fleet.answer_wake_ups(lambda names: chance.sample(list(names), len(names)))
        check_commitments(fleet)
        waiting.difference_update(fleet.started)

    first = [launch(needs) for needs in chance.sample([*SMALL * 4, *LARGE * 2], 46)]
    tasks.stop(fleet.broker, [first.pop(chance.randrange(len(first))) for _ in range(3)])
    waiting.intersection_update(first)
    for _ in range(1500):
        if waiting.isdisjoint(first):
            break
        while len(waiting) < 40 or chance.random() < 0.2:
            launch(chance.choice(SMALL))
        step()
    assert waiting.isdisjoint(first), [state.needs for state in tasks.states(fleet.broker, list(waiting & set(first)))]

    while fleet.running:
        step()
    assert not waiting
    assert fleet.broker.call("KEYS", keys.BOOKED + "*") == fleet.broker.call("KEYS", keys.LANES + "*") == []
