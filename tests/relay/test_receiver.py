"""The receiver's rules, one at a time, with no Redis and no host."""

from types import SimpleNamespace

import pytest

from pitasks.relay.actions import Ack, Boundary, Route, Store, Submit, Verdict, Wake
from pitasks.relay.receiver import Receiver
from pitasks.relay.transitions import STORED, TRANSITIONS, State

QUEUES = (Route.IDLE, Route.QUEUE, Route.NEXT_TURN)
GOAL = SimpleNamespace(id="ship", epoch=1)


def message(id="m", **fields):
    usual = {"intent": "followUp", "wake": True, "goal": None, "state": "waiting", "drops": 0, "why": ""}
    return SimpleNamespace(id=id, **usual | fields)


def act(receiver, at=None, *, answer="ok", accept=True):
    """Carry out every action, as a host and a mailbox that never fail would."""
    done = []
    while action := receiver.next_action(at):
        done.append(action)
        if isinstance(action, Store):
            receiver.stored(action, dict.fromkeys(action.ids, answer))
        elif isinstance(action, Ack):
            receiver.acked(action)
        elif isinstance(action, Submit) and accept:
            receiver.accepted(action.ids)
    return done


def sent(receiver, at=None, **how):
    return [(a.ids, a.route, a.wake) for a in act(receiver, at, **how) if isinstance(a, Submit)]


def holding(*messages, **options):
    receiver = Receiver(set(), **options)
    receiver.arrived(messages)
    return receiver


def test_every_state_is_reachable_and_all_but_placed_are_stored():
    assert set(TRANSITIONS.values()) == set(State)
    assert set(STORED) == set(State) - {State.PLACED}


def test_a_submission_is_stored_before_the_host_hears_of_it_and_acknowledged_only_once_shown():
    receiver = holding(message())
    store, submit = act(receiver)
    assert (store.state, submit.ids) == ("submitted", ("m",))
    receiver.shown({"other"})
    assert act(receiver) == []
    receiver.shown({"m"})
    assert act(receiver) == [Ack(("m",))]
    assert receiver.states() == {}


def test_an_unconfirmed_store_or_ack_is_asked_for_again():
    receiver = holding(message())
    assert receiver.next_action() == receiver.next_action()
    receiver.shown({"m"})
    assert receiver.next_action() == receiver.next_action() == Ack(("m",))


def test_a_store_whose_reply_was_lost_is_corrected_when_the_moment_has_passed():
    receiver = holding(message(), busy=True)
    act(receiver)
    assert receiver.next_action(Boundary.RUN_END).state == "submitted"
    assert [store.state for store in act(receiver)] == ["held"]


@pytest.mark.parametrize("answer", ["reserved", "gone"])
def test_a_message_that_the_mailbox_will_not_give_up_is_forgotten(answer):
    receiver = holding(message())
    assert sent(receiver, answer=answer) == []
    assert receiver.states() == {}


@pytest.mark.parametrize("state", ["waiting", "held", "submitted", "withheld", "rejected", "uncertain"])
def test_an_entry_that_is_already_there_finishes_the_ack_with_no_submission(state):
    receiver = Receiver({"m"})
    receiver.arrived([message(state=state)])
    assert act(receiver) == [Ack(("m",))]


def test_results_that_are_ready_together_share_one_wake_and_bring_held_ones_along():
    receiver = holding(message("a", intent="nextTurn"), message("b", wake=False), message("c", intent="steer"))
    assert sent(receiver) == [(("a", "b", "c"), Route.IDLE, True)]


def test_a_quiet_message_is_appended_with_no_run_and_a_next_turn_message_waits_for_one():
    receiver = holding(message("a", intent="nextTurn"), message("b", wake=False))
    assert sent(receiver) == [(("b",), Route.IDLE, False)]
    assert sent(receiver, Boundary.RUN_START) == [(("a",), Route.BOUNDARY, False)]


def test_each_intent_waits_for_its_own_boundary():
    receiver = holding(*(message(intent, intent=intent) for intent in ("steer", "followUp", "nextTurn")), busy=True)
    assert sent(receiver) == []
    assert sent(receiver, Boundary.TURN_END) == [(("steer",), Route.BOUNDARY, True)]
    assert sent(receiver, Boundary.RUN_END) == [(("followUp",), Route.BOUNDARY, True)]
    receiver.run_ended()
    assert sent(receiver) == []
    receiver.run_started()
    assert sent(receiver, Boundary.TURN_END) == [(("nextTurn",), Route.BOUNDARY, False)]


def test_a_busy_host_with_queues_gets_each_intent_in_its_own_queue():
    receiver = holding(message("a"), message("b", intent="steer"), message("c"), routes=QUEUES, busy=True)
    submits = [action for action in act(receiver) if isinstance(action, Submit)]
    assert [(submit.ids, submit.intent) for submit in submits] == [(("a", "c"), "followUp"), (("b",), "steer")]


def test_a_refused_offer_is_no_drop_and_is_not_repeated_until_the_host_is_idle():
    receiver = holding(message())
    for _ in range(3):
        assert sent(receiver, accept=False) == [(("m",), Route.IDLE, True)]
        receiver.refused(["m"])
        assert [(store.state, store.drops) for store in act(receiver)] == [("held", 0)]
        receiver.run_ended()


def test_only_one_idle_offer_is_out_at_a_time():
    receiver = holding(message("a"))
    act(receiver, accept=False)
    receiver.arrived([message("b")])
    assert sent(receiver) == []


def test_what_a_host_reports_before_it_takes_an_offer_proves_nothing():
    receiver = holding(message(), routes=QUEUES, busy=True)
    act(receiver, accept=False)
    receiver.queue_empty()
    receiver.passed(set())
    receiver.accepted(["m"])
    receiver.passed(set())
    assert receiver.states() == {"m": State.QUEUED}


def test_polling_and_the_end_of_a_run_prove_no_drop():
    receiver = holding(message(), routes=QUEUES, busy=True)
    act(receiver)
    for _ in range(3):
        receiver.arrived([message(state="submitted")])
        receiver.shown(set())
        receiver.run_ended()
        assert act(receiver) == []


def test_an_empty_queue_proves_nothing_about_a_next_turn_message_but_the_next_run_does():
    receiver = holding(message(intent="nextTurn"), routes=QUEUES)
    act(receiver)
    receiver.queue_empty()
    receiver.passed(set())
    assert sent(receiver) == []
    receiver.run_started()
    receiver.passed(set())
    assert sent(receiver) == [(("m",), Route.NEXT_TURN, False)]


def test_a_drop_is_resent_once_and_then_uncertain_until_its_entry_shows():
    receiver = holding(message())
    act(receiver)
    receiver.passed(set())
    store, resend = act(receiver)
    assert (store.drops, resend.resent, resend.intent, resend.wake) == (1, {"m"}, "followUp", True)
    receiver.passed(set())
    assert [(store.state, store.drops) for store in act(receiver)] == [("uncertain", 2)]
    receiver.passed(set())
    assert act(receiver, Boundary.RUN_START) == []
    receiver.shown({"m"})
    assert act(receiver) == [Ack(("m",))]


def test_the_drop_count_survives_a_crash():
    receiver = holding(message(state="submitted", drops=1))
    assert sent(receiver) == []
    receiver.passed(set())
    assert receiver.states() == {"m": State.UNCERTAIN}


def test_a_resend_by_a_person_starts_an_uncertain_message_again():
    receiver = holding(message(state="uncertain", drops=2))
    assert sent(receiver) == []
    receiver.arrived([message()])
    assert sent(receiver) == [(("m",), Route.IDLE, True)]


@pytest.mark.parametrize("routes", [QUEUES, (Route.IDLE, Route.NEXT_TURN)], ids=["dropped", "still held"])
def test_after_an_abort_a_message_that_was_on_its_way_wakes_nobody(routes):
    receiver = holding(message(), routes=routes, busy=True)
    act(receiver)
    receiver.run_ended(aborted=True)
    receiver.queue_empty()
    receiver.passed(set())
    assert sent(receiver) == [(("m",), Route.NEXT_TURN, False)]
    receiver.arrived([message("later")])
    assert sent(receiver) == [(("later",), Route.IDLE, True)]


def test_a_wait_s_reply_is_the_placement_of_a_message_that_was_held():
    receiver = holding(message(), busy=True)
    act(receiver)
    receiver.replied([message(state="submitted")])
    assert sent(receiver, Boundary.RUN_END) == []
    receiver.passed({"m"})
    assert act(receiver) == [Ack(("m",))]


def test_a_reply_that_never_became_an_entry_is_followed_by_the_message():
    receiver = holding(busy=True)
    receiver.replied([message(state="submitted")])
    receiver.passed(set())
    assert sent(receiver, Boundary.RUN_END) == [(("m",), Route.BOUNDARY, True)]


def test_a_goal_wakes_once_for_its_messages_in_their_place_and_after_the_ack():
    receiver = holding(message("a", goal=GOAL), message("b", goal=GOAL), owner=lambda goal: Verdict.ADMIT)
    assert sent(receiver) == [(("a", "b"), Route.IDLE, False)]
    receiver.shown({"a", "b"})
    assert act(receiver) == [Ack(("a", "b")), Wake(GOAL)]


def test_a_goal_with_no_owner_is_withheld_until_one_comes():
    receiver = holding(message(goal=GOAL))
    assert [store.state for store in act(receiver)] == ["withheld"]
    receiver.reconsider(lambda goal: Verdict.ADMIT)
    assert sent(receiver) == [(("m",), Route.IDLE, False)]


def test_a_goal_that_goes_stale_while_its_message_is_held_is_rejected_for_good():
    receiver = holding(message(goal=GOAL), owner=lambda goal: Verdict.ADMIT, busy=True)
    act(receiver)
    receiver.reconsider(lambda goal: Verdict.REJECT)
    assert [store.state for store in act(receiver, Boundary.RUN_END)] == ["rejected"]
    receiver.reconsider(lambda goal: Verdict.ADMIT)
    assert act(receiver, Boundary.RUN_END) == []


@pytest.mark.parametrize(("verdict", "later"), [(Verdict.REJECT, []), (Verdict.WITHHOLD, [Wake(GOAL)])])
def test_the_owner_is_asked_again_before_its_wake(verdict, later):
    receiver = holding(message(goal=GOAL), owner=lambda goal: Verdict.ADMIT)
    act(receiver)
    receiver.reconsider(lambda goal: verdict)
    receiver.shown({"m"})
    assert act(receiver) == [Ack(("m",))]
    receiver.reconsider(lambda goal: Verdict.ADMIT)
    assert act(receiver) == later
