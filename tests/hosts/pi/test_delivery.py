"""Each result lands once in a real pi, whatever the user or another extension does."""

import pytest

from pitasks.broker import keys
from tests.hosts.pi.steps import Stall, all_terminal, held, landed_once, view
from tests.hosts.script import Call, Error, Shell
from tests.parts import until

pytestmark = pytest.mark.hosts


def hold_a_result_in_a_run(pi, model, job, then="done"):
    """Leaves pi in a model call, with the job's result held for it."""
    stall = Stall(then)
    model.say(job.call(), stall)
    pi.prompt("go")
    stall.reached()
    job.release()
    held(view(pi))
    return stall


def test_an_idle_pi_is_woken_once_with_no_model_call_in_between(pi, model, job):
    model.say(job.call(), "launched", Call("bg_status"), "seen")
    pi.run("go")
    pi.shows("tasks: 1 pending · waiting for job")
    assert len(model.requests) == 2
    job.release()
    pi.settled(2)
    assert "kiwi" in model.requests[2].latest
    assert "completed" in model.requests[3].latest
    assert "on its way" not in model.requests[3].latest
    pi.shows(None)
    landed_once(pi, model)
    assert len(model.requests) == 4


def test_a_result_goes_in_before_the_next_model_call_of_a_run(pi, model, job):
    stall = hold_a_result_in_a_run(pi, model, job, then=Shell("true"))
    model.say("seen")
    stall.resume()
    pi.settled(1)
    assert [message.role for message in model.requests[2].messages[-3:]] == ["assistant", "tool", "user"]
    landed_once(pi, model)


@pytest.mark.parametrize("erase", [False, True], ids=["alone", "beside an extension that erases entries"])
@pytest.mark.parametrize("then", ["done", Shell("true")], ids=["at the run's end", "after a tool"])
def test_a_result_that_comes_in_a_run_reaches_the_model(pi, model, job, then, erase):
    if erase:
        pi.command("/do-toggle erase")
    stall = hold_a_result_in_a_run(pi, model, job, then)
    model.say("seen")
    stall.resume()
    model.wait_for(lambda request: "kiwi" in request.text)
    landed_once(pi, model)


@pytest.mark.parametrize("stop", ["escape", "abort"])
def test_after_an_abort_a_result_starts_nothing_and_goes_in_with_the_next_prompt(pi, model, job, stop):
    stall = hold_a_result_in_a_run(pi, model, job)
    pi.escape() if stop == "escape" else pi.send("abort")
    stall.resume()
    session = view(pi)
    until(lambda: [message.intent for message in session.mailbox.entries()] == ["nextTurn"])
    pi.command("/do-reload")
    pi.shows("tasks: 1 pending · 1 held for your next prompt")
    assert (pi.results(), len(model.requests)) == ([], 2)
    model.say("seen")
    pi.run("go on")
    landed_once(pi, model)
    assert len(model.requests) == 3


def test_clearing_the_queue_loses_no_result(pi, model, job):
    stall = hold_a_result_in_a_run(pi, model, job)
    pi.send("clear_queue")
    model.say("seen")
    stall.resume()
    pi.settled(1)
    landed_once(pi, model)


def test_a_result_that_was_held_through_a_model_error_gets_a_run_of_its_own(pi, model, job):
    stall = hold_a_result_in_a_run(pi, model, job, then=Error("overloaded"))
    model.say("seen")
    stall.resume()
    pi.settled(2)
    landed_once(pi, model)


def test_after_tree_navigation_a_result_lands_on_the_branch_that_goes_on(pi, model, job):
    model.say("hello")
    pi.run("first")
    fork_point = pi.entries()[-1]["id"]
    stall = hold_a_result_in_a_run(pi, model, job)
    pi.escape()
    stall.resume()
    pi.command(f"/do-tree {fork_point}")
    model.say("seen")
    pi.run("another way")
    assert "Launched" not in model.requests[-1].text
    landed_once(pi, model)


@pytest.mark.parametrize("upset", ["reload", "compaction", "killed bridge"])
def test_a_running_task_survives_and_still_wakes_pi(programs, worker, start_pi, model, job, upset):
    programs.set_pi(compaction={"keepRecentTokens": 1})
    pi = start_pi()
    model.say(job.call(), "launched", "seen")
    pi.run("go")
    if upset == "reload":
        pi.command("/do-reload")
    elif upset == "compaction":
        pi.send("compact")
    else:
        pi.kill_bridge()
        pi.wait(lambda: any("bridge" in notice for notice in pi.notices), "the user to be told")
    pi.shows("tasks: 1 pending · waiting for job")
    job.release()
    pi.settled(2)
    landed_once(pi, model)


def test_a_result_that_comes_during_a_compaction_wakes_pi_after_it(programs, worker, start_pi, model, job):
    programs.set_pi(compaction={"keepRecentTokens": 1})
    pi = start_pi()
    model.say(job.call(), "launched", "seen")
    pi.run("go")
    pi.command("/do-toggle slow-compaction")
    pi.write(type="compact")
    pi.dialog()
    job.release()
    held(view(pi))
    pi.answer()
    pi.settled(2)
    assert "a summary" in model.requests[-1].text
    landed_once(pi, model)


def test_a_bridge_that_dies_again_and_again_between_placement_and_ack_repeats_nothing(pi, model, job, programs):
    stall = Stall()
    model.say(job.call(), "launched", stall)
    pi.run("go")
    session = view(pi)
    (programs.project / "bridge.pid").write_text(str(pi.bridges()[0].pid))
    pi.command("/do-toggle freeze")  # the bridge is stopped as the wake's run starts, before it can see the entry
    job.release()
    stall.reached()
    assert [task.status for task in session.tasks()] == ["completing"]
    for _ in range(3):
        pi.kill_bridge()
    stall.resume()
    pi.settled(2)
    landed_once(pi, model)
    assert len(model.requests) == 3


def test_an_unacknowledged_entry_that_is_only_on_another_branch_is_placed_again(pi, model, job, programs):
    model.say(job.call(), "launched", "seen there", "seen here")
    pi.run("go")
    fork_point = pi.entries()[-1]["id"]
    (programs.project / "bridge.pid").write_text(str(pi.bridges()[0].pid))
    pi.command("/do-toggle freeze")
    job.release()
    pi.settled(2)
    pi.command(f"/do-tree {fork_point}")
    pi.kill_bridge()
    pi.settled(3)
    assert "seen there" not in model.requests[-1].text
    assert model.requests[-1].text.count("kiwi") == 1
    all_terminal(view(pi))


def test_a_wake_that_pi_puts_off_behind_another_extensions_run_is_not_sent_again(pi, model, job):
    pi.command("/do-toggle linger")
    model.say(job.call(), "launched", Shell("true"), "the other run's answer", "seen")
    pi.prompt("go")
    pi.dialog()
    job.release()
    session = view(pi)
    until(lambda: [message.state for message in session.mailbox.entries()] == ["submitted"])
    pi.answer()
    model.wait_for(lambda request: "kiwi" in request.text)
    landed_once(pi, model)


def test_results_that_end_together_share_one_wake(pi, model, job):
    stall = Stall()
    model.say([job.call() for _ in range(30)], stall, "seen")
    pi.prompt("go")
    stall.reached()
    job.release()
    session = view(pi)
    held(session, 30)
    stall.resume()
    pi.settled(1)
    all_terminal(session)
    assert sorted(pi.results()) == sorted(task.id for task in session.tasks())
    assert [request.latest.count("kiwi") for request in model.requests] == [0, 0, 30]


def test_the_reply_of_a_wait_is_the_only_delivery(pi, model, job):
    model.say(job.call(wait=True), "seen")
    job.release()
    pi.run("go")
    all_terminal(view(pi))
    assert pi.results() == []
    assert model.requests[-1].text.count("kiwi") == 1


@pytest.mark.parametrize("wake", [True, False])
def test_a_result_whose_wait_reply_another_extension_erased_follows_at_once(pi, model, job, wake):
    pi.command("/do-toggle erase")
    model.say(job.call(wake=wake), Call("bg_wait"), "seen")
    pi.prompt("go")
    reserved(pi)
    job.release()
    pi.settled(1)
    assert model.requests[-1].tool_results[-1] == "erased"
    landed_once(pi, model)


@pytest.mark.parametrize("upset", ["escape", "kill_bridge"])
def test_a_wait_that_is_cut_short_stops_nothing_and_the_result_comes_as_a_message(pi, model, job, upset):
    model.say(job.call(), Call("bg_wait"))
    model.otherwise = "fine"
    pi.prompt("go")
    reserved(pi)
    getattr(pi, upset)()
    pi.settled(1)
    job.release()
    pi.settled(2)
    landed_once(pi, model)


def reserved(pi):
    session = view(pi)
    until(lambda: session.broker.call("SCARD", keys.PINGABLE + session.id), "the wait to begin")
