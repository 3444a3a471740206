"""The scripts, on every kind of server. The test plays the worker, so that it can stop between any two steps."""

import json

import msgspec
import pytest

import pitasks
from pitasks.broker import fleet, keys, queues, tasks, working
from pitasks.broker.rq_jobs import new_job
from pitasks.broker.stored import Spec
from pitasks.broker.tasks import needed_env_files
from pitasks.broker.working import Finished
from pitasks.records import limits
from pitasks.records.results import Ending
from pitasks.records.states import STATUS, TRANSITIONS
from pitasks.records.version import FORMAT
from pitasks.tasks import launch, logs
from pitasks.workers.options import Options

FOR_THE_WHOLE_BROKER = {
    keys.FORMAT,
    keys.SEQUENCE,
    keys.QUEUES,
    keys.RQ_QUEUES,
    keys.ENDED_LOGS,
    keys.ENDED_LOG_BYTES,
    keys.LANE_TURN,
}


class Hand:
    """A worker's side of the scripts."""

    def __init__(self, broker, slots=None):
        self.broker, self.plan = broker, Options(broker.address, slots=slots).new_plan()
        self.enrol("link")

    def enrol(self, link):
        _, held = self.broker.run(working.enrol(link=link, plan=self.plan))
        return list(held)

    def claim(self, link="link"):
        reply = self.broker.run(working.claim(worker=self.plan.name, link=link))
        return reply and [task.state.id for task in reply[1]]

    def write(self, task, data, sent=0, channel="out"):
        read = lambda start, end: [(start, data[start:end])]  # noqa: E731
        self.broker.run(working.append_log(self.plan.name, task.id, channel, read, sent, len(data)))

    def finish(self, task, reason="completed", **ending):
        stored = msgspec.Raw(msgspec.json.encode(Ending(**{"output": "", **ending})))
        size = logs.sizes(tasks.look_at(self.broker, task.id)).get("out", 0)
        outcome = Finished(task.id, reason, stored, size)
        self.broker.run(working.finish(worker=self.plan.name, link=None, outcomes=[outcome]))

    def hand_on(self, task, other):
        return self.broker.run(working.hand_on(worker=self.plan.name, id=task.id, to=other.plan.name))

    def wake_ups(self):
        """What it has been woken with since the last look."""
        popped = self.broker.call("LPOP", keys.WAKE_UPS + self.plan.name, 1000)
        return [word.decode() for word in popped or []]

    def leave(self):
        assert self.broker.run(fleet.dismiss_worker(worker=self.plan.name))


@pytest.fixture
def hand(store):
    return Hand(store)


@pytest.fixture
def session(store, hand):
    """After each test, nothing is left that has neither an expiry nor a purpose."""
    with pitasks.Session() as opened:
        yield opened
    for task_id in fleet.assigned_tasks(store, hand.plan.name):
        hand.finish(opened.task(task_id), "cancelled")
    hand.leave()
    assert {key.decode() for key in store.call("KEYS", "*") if store.call("PTTL", key) == -1} <= FOR_THE_WHOLE_BROKER


def submit_like(session, model, **changes):
    """Stores a task that differs from the model in fields of its state."""
    state, spec = msgspec.structs.replace(model.state, **changes), Spec(cwd=b"/", machine="")
    who = {"caller": session.caller, "profile": session.profile}
    session.broker.run(tasks.launch(**who, state=state, spec=spec, about=model.about, job=new_job(state.id)))
    return state.id


def phase(task):
    details = task.details()
    assert details.result.status == STATUS[details.state.phase]
    return details.state.phase


def test_the_scripts_make_every_move_of_the_table_and_no_other(session, hand):
    moves, last = set(), {}

    def observe():
        for task in launched:
            moves.add((last.get(task.id), phase(task)))
            last[task.id] = phase(task)

    gate = session.run("gate")
    pairs = [
        [session.run("x", notify=notify, **options) for notify in (True, False)] for options in ({"after": gate},) * 2
    ]
    killed_in_queue = [session.run("x", notify=notify) for notify in (True, False)]
    maps = [session.map("x", [1], notify=notify, after=gate) for notify in (True, False)]
    retried = session.run("x", retries=1)
    launched = [gate, retried, *pairs[0], *pairs[1], *killed_in_queue, *maps]
    for step in (
        lambda: [task.kill() for task in (*pairs[0], *killed_in_queue)],
        hand.claim,
        lambda: (hand.finish(gate), hand.finish(retried, "failed")),
        lambda: retried.kill(),
        hand.claim,
        lambda: [hand.finish(task) for task in (*pairs[1], *(one.item(1) for one in maps))],
        lambda: session.wait(launched),
        lambda: [(task.kill(), hand.finish(task, "failed"), hand.claim()) for task in launched],
        list,
    ):
        observe()
        step()
    table = {(before, after) for before, events in TRANSITIONS.items() for after in events.values()}
    assert {(before, after) for before, after in moves if before and before != after} == table


def test_the_service_list_is_plain_json_with_the_public_fields(session, store, hand):
    task = session.run("echo é", name='say "é" / 😀', tool_call_id="call-1")
    hand.claim()
    hand.finish(task, "timed-out")
    field, value = store.call("HGETALL", f"pi-async-tasks/live:v1:{session.id}")
    record = json.loads(value)
    times = [record.pop(name) for name in ("createdAt", "startedAt", "endedAt")]
    assert all(isinstance(time, int) and time > 10**12 for time in times)
    assert field.decode() == task.id and task.id.startswith("b")
    assert record == {
        **{"id": task.id, "kind": "shell-task", "toolCallId": "call-1", "launchedBy": "tool-call"},
        **{"name": 'say "é" / 😀', "agent": None, "seq": 1, "user": hand.plan.user},
        **{"delivers": True, "triggersRun": True, "persistent": False, "wakeCapable": True},
        **{"status": "completing", "outcome": {"kind": "failed", "reason": "timed-out"}},
        **{"queue": hand.plan.queues[0], "host": hand.plan.host},
    }


def test_what_a_worker_reports_comes_back_unrounded(session, hand):
    task, extra = session.run("x"), {"empty": [], "big": 2**62 + 1, "small": 0.1234567890123456}
    hand.claim()
    hand.finish(task, extra=extra)
    assert task.wait(5).extra == extra


def test_a_launch_that_is_sent_twice_makes_one_task(session, hand, monkeypatch):
    monkeypatch.setattr(tasks, "new_token", lambda: "0123456789abcd")
    assert session.run("x").record == session.run("x").record
    assert hand.claim() == ["b0123456789abcd"]
    assert hand.claim() == []


def test_a_claim_whose_reply_was_lost_is_learnt_on_the_next_link(session, hand):
    task = session.run("x")
    hand.claim()
    assert hand.enrol("second") == [task.id]
    session.run("y")
    assert hand.claim("link") is None


def test_only_the_holder_writes_an_outcome_and_only_once(session, store, hand):
    task, stranger = session.run("x"), Hand(store)
    hand.claim()
    stranger.finish(task, "failed")
    stranger.leave()
    assert phase(task) == "started"
    hand.finish(task, output="first")
    hand.finish(task, "failed", output="second")
    assert [message.result.output for message in session.messages(timeout=0)] == ["first"]


def test_slots_limit_what_a_worker_takes_in_launch_order(session, store):
    small, launched = Hand(store, slots=2), [session.run("x") for _ in range(3)]
    assert small.claim() == [task.id for task in launched[:2]]
    assert small.claim() == []
    small.finish(launched[0])
    assert small.claim() == [launched[2].id]
    for task in launched[1:]:
        small.finish(task)
    small.leave()


def test_a_task_that_is_handed_on_keeps_the_slot_of_the_worker_that_claimed_it(session, store, hand):
    small, (first, second) = Hand(store, slots=1), [session.run("x") for _ in range(2)]
    assert small.claim() == [first.id]
    assert [small.hand_on(first, hand) for _ in range(2)] == [1, 1]
    assert hand.wake_ups() == [first.id] and fleet.assigned_tasks(store, hand.plan.name) == [first.id]
    assert small.claim() == [] and small.wake_ups() == []
    small.finish(first, "failed")
    hand.finish(first)
    assert first.wait(5).ok
    assert small.wake_ups() and small.claim() == [second.id]
    store.run(fleet.drain(worker=hand.plan.name, order="retire"))
    assert small.hand_on(second, hand) == 0
    small.finish(second)
    small.leave()


def test_an_environment_file_is_needed_until_its_last_task_ends(session, store):
    model = session.run("x").details()
    ids = [tasks.new_task_id(subagent=False) for _ in range(2)]
    for task_id in ids:
        submit_like(session, model, id=task_id, env_file="/file")
    for task_id in ids:
        assert needed_env_files(store, ["/file", "/other"]) == {"/file"}
        tasks.stop(store, [task_id])
    assert needed_env_files(store, ["/file"]) == set()


def test_the_order_of_output_is_kept_as_long_as_the_output(session, hand):
    task = session.run("x")
    hand.claim()
    hand.write(task, b"abc", channel="order")
    assert task.details().state.attempt.order_size == 3


def test_output_that_is_sent_again_is_stored_once(session, hand):
    task = session.run("x")
    hand.claim()
    hand.write(task, b"one\n")
    hand.write(task, b"one\ntwo\n")
    assert task.logs() == "one\ntwo\n"


def test_the_list_keeps_100_terminal_tasks_and_every_completing_one(session):
    owed = session.run("x")
    ended = [session.run("x", notify=False) for _ in range(103)]
    tasks.stop(session.broker, [task.id for task in (owed, *ended)])
    assert [record.id for record in session.tasks()] == [task.id for task in (owed, *ended[3:])]
    assert ended[0].wait(5).outcome.reason == "killed"
    assert len(session.tasks(all=True)) == 104


def test_a_task_is_kept_until_it_is_terminal_and_then_for_seven_days(session, store):
    task = session.run("x")
    task.kill()
    assert store.call("PTTL", keys.TASK + task.id) == -1
    task.wait(5)
    assert 0 <= 7 * limits.DAY_MS - store.call("PTTL", keys.TASK + task.id) < 60_000


def test_ended_logs_share_a_budget_and_the_oldest_goes_first(session, store, hand):
    old, new = session.run("x"), session.run("x")
    hand.claim()
    for task in (old, new):
        hand.write(task, b"x" * 10_000)
    hand.finish(old)
    store.call("INCRBY", keys.ENDED_LOG_BYTES, limits.REDIS_LOG_BUDGET - 15_000)
    hand.finish(new)
    assert (old.logs().strip(), new.logs()) == ("[… 10,000 bytes dropped …]", "x" * 10_000)


def test_a_replaced_owner_writes_nothing(session, store):
    with pitasks.Session(session.id):
        before = store.call("DBSIZE")
        with pytest.raises(pitasks.SessionEnded):
            session.run("x")
        assert store.call("DBSIZE") == before


def test_a_stored_draft_can_be_submitted_more_than_once(session, store, hand):
    draft = msgspec.msgpack.decode(msgspec.msgpack.encode(launch.draft("x", {})), type=launch.Draft)
    launched = [launch.submit(store, session.caller, session.profile, draft)[0].id for _ in range(2)]
    assert hand.claim() == launched and len(set(launched)) == 2


def test_a_newer_format_is_refused_and_left_untouched(store):
    store.call("SET", keys.FORMAT, FORMAT + 1)
    for attempt in (pitasks.Session, lambda: pitasks.Session(join=True).run("x"), lambda: Hand(store)):
        with pytest.raises(pitasks.BrokerError, match=f"holds format {FORMAT + 1}.*upgrade pitasks"):
            attempt()
    assert store.call("DBSIZE") == 1


def test_a_higher_priority_starts_first_and_equals_start_in_launch_order(session, store):
    first = session.run("x")
    model, hand = first.details(), Hand(store, slots=1)
    low, high, also_high, plain = (
        submit_like(session, model, id=tasks.new_task_id(subagent=False), priority=priority)
        for priority in (-1, 2, 2, 0)
    )
    order = [high, also_high, first.id, plain, low]
    assert [place.ahead for place in queues.standings(store, order).values()] == [0, 1, 2, 3, 4]
    assert [state.priority for state in tasks.states(store, order)] == [2, 2, 0, 0, -1]
    for task_id in order:
        assert hand.claim() == [task_id]
        hand.finish(session.task(task_id))
    hand.leave()


def test_priority_holds_across_lanes_and_full_slots_hold_up_no_other_lane(session, store):
    first = session.run("x")
    model, hand = first.details(), Hand(store, slots=1)
    agent = submit_like(session, model, id=tasks.new_task_id(subagent=True), kind="subagent", priority=1)
    service = submit_like(session, model, id=tasks.new_task_id(subagent=False), persistent=True, priority=-1)
    for lane, task_id in zip(("shell-task", "subagent/1/", "persistent/-1/"), (first.id, agent, service), strict=True):
        assert store.call("ZRANGE", f"{keys.READY}{lane}:{model.state.queue}", 0, -1) == [task_id.encode()]
    assert hand.claim() == [agent, service]
    for task_id in (agent, service):
        hand.finish(session.task(task_id))
    hand.leave()


def test_a_map_holds_its_items_until_each_ends_and_stores_none_before_there_is_room(session, store, hand):
    whole = session.map("x", ["killed", "finished", "last"], jobs=2)
    killed, finished = whole.item(1), whole.item(2)
    assert set(store.call("SMEMBERS", keys.GROUP + whole.id)) == {killed.id.encode(), finished.id.encode()}
    with pytest.raises(pitasks.UnknownTask, match="not been queued yet"):
        whole.item(3)
    killed.kill()
    assert hand.claim() == [finished.id, whole.item(3).id]
    hand.finish(finished)
    assert store.call("SMEMBERS", keys.GROUP + whole.id) == [whole.item(3).id.encode()]
    hand.finish(whole.item(3))
    assert store.call("EXISTS", keys.GROUP + whole.id) == 0
    assert str(whole.wait().items) == "2 of 3 items completed, 1 failed"
    assert [record.id for record in session.tasks(all=True)] == [whole.id]
