"""A session's life follows its pi conversation's, and a fault in Redis or the bridge costs no result."""

import json
import signal

import psutil
import pytest

import pitasks
from pitasks.hosts.pi import extension_source
from tests.hosts.pi.driver import install
from tests.hosts.pi.steps import Gated, Stall, all_terminal, held, landed_once, view
from tests.hosts.script import Call, Shell
from tests.parts import is_gone, until

pytestmark = pytest.mark.hosts


def launch(pi, model, job):
    model.say(job.call(), "launched")
    pi.run("go")
    session = view(pi)
    task = session.task(session.tasks()[0].id)
    until(lambda: task.result().started_at)
    return task


def leave(pi, how):
    if how == "new":
        return pi.send("new_session")
    return pi.send("fork", entryId=pi.send("get_fork_messages")["messages"][-1]["entryId"])


@pytest.mark.parametrize("how", ["new", "fork"])
def test_no_result_crosses_into_a_new_or_forked_session(pi, model, programs, how):
    ended, detached, running, own = (Gated(programs, word) for word in ("kiwi", "lime", "plum", "fig"))
    model.say([ended.call(), detached.call(detach=True), running.call()], "launched", stall := Stall())
    pi.run("go")
    old = view(pi)
    tasks = [old.task(record.id) for record in old.tasks()]
    pi.prompt("more")
    stall.reached()
    ended.release()
    held(old)
    leave(pi, how)
    stall.resume()
    assert pi.session_id() != old.id
    detached.release()
    assert sorted(task.wait(30).state for task in tasks) == ["cancelled", "completed", "completed"]
    model.say(own.call(), "launched", "seen")
    pi.run("again")
    own.release()
    model.wait_for(lambda request: "fig" in request.latest)
    assert pi.results() == [task.id for task in view(pi).tasks()]
    assert not any(word in request.text for word in ("kiwi", "lime") for request in model.requests)


def test_a_resumed_conversation_is_told_once_what_became_of_its_tasks(pi, model, job):
    task = launch(pi, model, job)
    file = pi.send("get_state")["sessionFile"]
    pi.send("new_session")
    assert task.wait(30).state == "cancelled"
    pi.send("switch_session", sessionPath=file)
    session = view(pi)
    until(lambda: list(session.mailbox.entries()))
    model.say("seen")
    pi.run("back")
    assert model.requests[-1].text.count("reopened") == 1
    assert task.id in model.requests[-1].latest
    assert len(model.requests) == 3


@pytest.mark.parametrize("ending", ["quit", "SIGKILL", "quit with no bridge"])
def test_tasks_end_with_pi(pi, model, job, ending):
    task = launch(pi, model, job)
    [bridge] = pi.bridges()
    if ending == "SIGKILL":
        pi.process.kill()
    elif ending != "quit":
        pi.kill_bridge()
    pi.close()
    assert task.wait(30).state == "cancelled"
    until(lambda: is_gone(bridge.pid))


def test_a_persistent_job_keeps_its_process_through_a_reload_and_can_still_be_stopped(pi, model):
    model.say(Call("bg_run", {"command": "echo $$; exec sleep 86400", "persistent": True}), "up")
    pi.run("go")
    [record] = view(pi).tasks()
    task = view(pi).task(record.id)
    pid = int(until(task.logs))
    pi.command("/do-reload")
    pi.shows("tasks: 1 pending")
    assert not is_gone(pid)
    model.say(Call("bg_kill", {"id": task.id}), "stopped")
    pi.run("stop it")
    assert "Killed by orchestrator" in model.requests[-1].latest
    assert is_gone(pid)


def test_in_an_outage_pi_works_on_the_user_is_told_and_the_result_lands_afterwards(pi, model, job, server):
    launch(pi, model, job)
    server.kill()
    job.release()
    pi.shows("tasks: unavailable")
    assert "Results will land when it is back" in pi.notices[0]
    model.say(Shell("echo $((6 * 7))"), Call("bg_run", {"command": "true"}), "no luck", "seen")
    pi.run("work on")
    assert "42" in model.requests[-1].tool_results[-2]
    assert model.requests[-1].tool_results[-1].startswith("Error")
    server.start()
    pi.settled(3)
    landed_once(pi, model)
    pi.shows(None)
    assert pi.notices[1:] == ["pitasks: working again"]


def test_a_frozen_redis_holds_up_neither_a_run_nor_esc(pi, model, job, server):
    launch(pi, model, job)
    server.process.send_signal(signal.SIGSTOP)
    model.say("fine", Call("bg_wait"))
    pi.run("work on")
    pi.prompt("wait")
    pi.wait(lambda: pi.of_type("tool_execution_start", toolName="bg_wait"), "the wait")
    pi.escape()
    server.process.send_signal(signal.SIGCONT)
    model.otherwise = "seen"
    pi.command("/tasks")
    pi.run("go on")  # Until the bridge has caught up with the Esc, it keeps a result for the next prompt.
    job.release()
    model.wait_for(lambda request: "kiwi" in request.text)
    landed_once(pi, model)


def test_a_pi_that_starts_in_an_outage_has_its_session_afterwards(worker, server, start_pi, model, job):
    server.kill()
    pi = start_pi()
    pi.shows("tasks: unavailable")
    server.start()
    pi.shows(None)
    launch(pi, model, job)


def test_a_session_that_was_left_in_an_outage_is_closed_afterwards(pi, model, job, server):
    task = launch(pi, model, job)
    server.kill()
    pi.send("new_session")
    server.start()
    assert task.wait(30).state == "cancelled"


def test_pi_opens_its_session_again_after_redis_has_lost_it(pi, model, server):
    session = view(pi)
    until(lambda: server.call("EXISTS", f"pitasks:session:{session.id}"))
    server.call("DEL", f"pitasks:session:{session.id}")
    until(lambda: server.call("EXISTS", f"pitasks:session:{session.id}"))
    model.say(Call("bg_run", {"command": "echo k''iwi", "wait": True}), "seen")
    pi.run("go")
    assert "kiwi" in model.requests[-1].latest


def test_a_hung_bridge_is_replaced(pi, model, job):
    launch(pi, model, job)
    pi.bridges()[0].suspend()
    model.say("seen")
    job.release()
    pi.settled(2)
    landed_once(pi, model)


def test_a_pi_whose_conversation_was_opened_elsewhere_says_so_and_does_not_take_it_back(pi, model, job):
    launch(pi, model, job)
    with pitasks.Session(pi.session_id()) as other:
        pi.shows("tasks: open elsewhere")
        model.say(job.call(), "no luck")
        pi.run("again")
        assert "another program" in model.requests[-1].latest
        pi.close()
        assert other.run("echo mine").wait(30).output == "mine\n"


@pytest.mark.parametrize("fault", ["fails", "is missing"])
def test_pi_works_without_the_tools_if_its_python(programs, start_pi, model, fault):
    (programs.tmp / "broken.js").write_text(extension_source(python="/bin/false" if fault == "fails" else "/no/python"))
    pi = start_pi("--no-extensions", "--extension", programs.tmp / "broken.js")
    model.say("hello")
    pi.run("go")
    [notice] = pi.notices
    assert "its bridge" in notice
    assert "bg_run" not in model.requests[0].tools


@pytest.mark.parametrize("arguments", [["--help"], ["--version"], ["--print", "hello"]])
def test_a_run_that_uses_no_task_starts_no_broker(programs, model, home, arguments):
    model.say("hi")
    assert programs.run("pi", *arguments, env=install(programs)).returncode == 0
    assert not (home / "broker").exists()


@pytest.mark.parametrize("mode", [["--print"], ["--mode", "json"]], ids=["print", "json"])
def test_a_one_shot_run_waits_for_its_own_tasks_and_has_no_schedules_or_peers(programs, model, job, mode):
    def release(request):
        job.release()
        return "launched"

    slow = Call("bg_run", {"command": f"{job.command}; sleep 0.3"})
    server = Call("bg_run", {"command": "sleep 86400", "persistent": True})
    model.say([slow, server], release, "the final answer")
    done = programs.run("pi", *mode, "go", env=install(programs))  # on the private broker
    assert (done.returncode, done.stderr) == (0, "")
    assert "the final answer" in done.stdout.splitlines()[-1 if mode == ["--print"] else -2]
    assert model.requests[-1].latest.count("kiwi") == 1
    assert not {"cron_manage", "peer_list", "peer_send", "caller_ping"} & set(model.requests[0].tools)


@pytest.fixture
def waiting_run(programs, worker, model, job):
    """A one-shot pi whose model has ended its turn with a task running, and its session."""
    model.say(job.call(), "launched", "the final answer")
    with programs.popen("pi", "--mode", "json", "go", env=install(programs)) as pi:
        try:
            pi.stdin.close()
            events = map(json.loads, pi.stdout)
            session = pitasks.Session(next(events)["id"], join=True)
            next(one for one in events if one["type"] == "message_end" and one["message"].get("stopReason") == "stop")
            yield pi, session
        finally:
            pi.kill()


def test_a_one_shot_run_outlasts_its_bridge(waiting_run, model, job):
    pi, _ = waiting_run
    [bridge] = psutil.Process(pi.pid).children()
    bridge.kill()
    job.release()
    assert b"the final answer" in pi.stdout.read()
    assert model.requests[-1].text.count("kiwi") == 1


def test_a_one_shot_run_that_is_stopped_while_it_waits_exits_and_cancels_its_task(waiting_run):
    pi, session = waiting_run
    [record] = session.tasks()
    pi.terminate()
    assert pi.wait(30) == 143
    assert session.task(record.id).wait(30).state == "cancelled"


def test_a_sessions_schedules_survive_reload_and_resume_and_go_on_new(pi, model):
    model.say(Call("cron_manage", {"action": "add", "command": "true", "every": "1h"}), "added")
    pi.run("go")
    session, file = view(pi), pi.send("get_state")["sessionFile"]
    pi.command("/do-reload")
    pi.send("switch_session", sessionPath=file)
    pi.command("/tasks")
    assert [one.paused for one in session.schedules.list()] == [False]
    pi.send("new_session")
    assert session.schedules.list() == []


def test_the_dream_agent_runs_on_quit_and_not_on_new(programs, home, worker, start_pi, model):
    (home / "config.toml").write_text('dream = "worker"\n')
    model.say("a dream")
    pi = start_pi()
    session = view(pi)
    until(lambda: session.schedules.list(all_sessions=True))
    pi.send("new_session")
    [dream] = until(lambda: view(pi).schedules.list())
    assert (dream.runs, model.requests) == (0, [])
    pi.close()
    model.wait_for(lambda request: "consolidate" in request.latest)
    all_terminal(pitasks.Session(dream.session, join=True))
