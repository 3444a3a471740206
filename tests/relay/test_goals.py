"""Results that belong to a goal go through that goal's current owner."""

import pytest

import pitasks
from pitasks import Goal, Verdict
from tests.relay.looks import mail, statuses

GOAL = Goal("ship", 1)


@pytest.fixture
def verdicts():
    return {GOAL: Verdict.ADMIT}


@pytest.fixture
def host(session, start_host, verdicts):
    return start_host(session, owner=lambda goal: verdicts.get(goal, Verdict.REJECT))


def test_the_owner_wakes_in_place_of_the_message_and_only_after_placement(session, host, shell_agent):
    host.start_run()
    task = session.agent(shell_agent, "echo done", goal=GOAL)
    host.receive(task)
    assert host.queue and host.goal_wakes == []
    host.finish_run()
    assert (host.results(task), host.goal_wakes, statuses(session)) == (1, [GOAL], {task.id: "terminal"})
    host.receive(session.run("true", tool_call_id="c", goal=GOAL))
    assert (host.runs, host.goal_wakes) == (1, [GOAL, GOAL])


def test_a_result_whose_goal_went_stale_while_it_ran_is_rejected_and_still_holds(session, host, verdicts, gate):
    turn = pitasks.TurnReader(session.tasks)
    turn.open()
    task = session.run(gate.then(), tool_call_id="c", goal=GOAL)
    verdicts[Goal("ship", 2)] = verdicts.pop(GOAL)
    gate.open()
    host.receive(task)
    [record] = session.tasks()
    assert (record.status, record.wake_capable, turn.settle()) == ("completing", True, None)
    assert (host.branch, host.goal_wakes, mail(session)) == ([], [], {f"result-{task.id}": "rejected"})
    session.mailbox.dismiss(f"result-{task.id}")
    assert (statuses(session), turn.settle()) == ({task.id: "terminal"}, {task.id: None})


def test_a_withheld_result_lands_when_its_owner_reconsiders(session, host, verdicts):
    verdicts[GOAL] = Verdict.WITHHOLD
    task = session.run("true", tool_call_id="c", goal=GOAL)
    host.receive(task)
    verdicts[GOAL] = Verdict.ADMIT
    host.sync()
    assert (mail(session), statuses(session)) == ({f"result-{task.id}": "withheld"}, {task.id: "completing"})
    with host.report() as receiver:
        receiver.reconsider()
    host.sync()
    assert (host.results(task), host.goal_wakes) == (1, [GOAL])


def test_a_resend_puts_a_rejected_result_before_the_owner_again(session, host, verdicts):
    verdicts[GOAL] = Verdict.REJECT
    task = session.run("true", tool_call_id="c", goal=GOAL)
    host.receive(task)
    verdicts[GOAL] = Verdict.ADMIT
    host.reload()
    host.sync()
    assert host.results(task) == 0
    assert session.mailbox.resend(f"result-{task.id}")
    host.sync()
    assert host.results(task) == 1
