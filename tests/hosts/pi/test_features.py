"""The commands, the guard, nested calls, peers and children, in a real pi."""

import re

import pytest

import pitasks
from pitasks import subagents
from pitasks.hosts.pi import child_extension, extension_source
from tests.hosts.pi.driver import install
from tests.hosts.pi.steps import all_terminal, landed_once, view
from tests.hosts.script import Call, Shell
from tests.parts import until

pytestmark = pytest.mark.hosts


def test_bg_launches_a_command_whose_result_shows_at_once_and_wakes_nobody(pi, model, job):
    assert pi.command(f"/bg {job.command}").startswith("Launched task b")
    pi.shows("tasks: 1 running")
    [record] = view(pi).tasks()
    assert (record.launched_by, record.triggers_run) == ("command", False)
    job.release()
    until(pi.results)
    model.say("seen")
    pi.run("so?")
    landed_once(pi, model)
    assert len(model.requests) == 1


def test_bg_with_wake_starts_a_run(pi, model):
    model.say("seen")
    pi.command("/bg --wake echo k''iwi")
    pi.settled(1)
    landed_once(pi, model)


def test_bg_in_a_one_shot_run_waits_and_shows_the_result(programs, worker):
    assert "kiwi" in programs.run("pi", "--print", "/bg sleep 0.2; echo k''iwi", env=install(programs)).stderr


def test_tasks_lists_shows_and_kills_as_the_user(pi):
    assert pi.command("/tasks") == "This session has no tasks."
    [id] = re.findall(r"task (\w+)", pi.command("/bg echo k''iwi; sleep 600"))
    assert id in pi.command("/tasks")
    until(lambda: "kiwi" in pi.command(f"/tasks {id[:6]}"))
    pi.command(f"/tasks kill {id}")
    assert view(pi).task(id).wait(30).kill_origin == "user"


def test_a_mistyped_command_gets_one_line_and_launches_nothing(pi):
    for text, fix in [("/bg", "/bg ["), ("/bg --wak ls", "/bg ["), ("/tasks kill", "kill ID"), ("/tasks z", "/tasks")]:
        [line] = pi.command(text).splitlines()
        assert fix in line and not line.startswith("Error")
    assert view(pi).tasks() == []


def test_an_edit_after_a_clean_review_calls_for_a_new_one(pi, model):
    assert "not one of" in pi.command("/review-state good")
    assert pi.command("/review-state clean") == "Review state: clean."
    model.say(Call("write", {"path": "a.txt", "content": "a"}), "written")
    pi.run("go")
    until(lambda: subagents.review_state(view(pi)) == "needs_review")


@pytest.mark.parametrize("allowed", [True, False])
def test_the_guard_asks_the_user(server, start_pi, model, allowed):
    pi = start_pi()  # with no worker, so that nothing runs
    model.say(Call("bg_run", {"command": "sudo true"}), "done")
    pi.prompt("go")
    assert "sudo true" in pi.dialog()["message"]
    assert view(pi).tasks() == []
    pi.answer(allowed)
    pi.settled(1)
    assert len(view(pi).tasks()) == allowed
    assert ("did not allow" in model.requests[-1].latest) != allowed


def test_with_nobody_to_ask_the_guard_blocks(server, programs, model):
    model.say(Call("bg_run", {"command": "sudo true"}), "done")
    programs.run("pi", "--print", "go", env=install(programs))
    assert "blocked" in model.requests[-1].latest


@pytest.mark.parametrize("provider", ["scripted", "acpx-scripted"])
def test_polling_is_turned_back_unless_the_parent_cannot_host_async_work(start_pi, model, provider):
    pi = start_pi("--model", f"{provider}/scripted")
    looks = [Shell("echo look") for _ in range(5)]
    model.say(*looks[:2], Call("bg_status"), *looks[2:], Shell("true || sleep 61"), "done")
    pi.run("go")
    turned_back = ["bg_run" in text for text in model.requests[-1].tool_results]
    assert turned_back == [False] * 5 + [provider == "scripted"] * 2


def script(code):
    return Call("codemode", {"code": code})


def test_a_scripts_launch_is_a_nested_call_which_holds_the_turn_but_is_not_counted(worker, start_pi, model, job):
    pi = start_pi("--tools", "+codemode")
    model.say(script(f'return await tools.bg_run({{command: "{job.command}", name: "job"}})'), "launched", "seen")
    pi.run("go")
    assert [task.launched_by for task in view(pi).tasks()] == ["nested-call"]
    pi.shows("tasks: 1 running · waiting for job")
    job.release()
    pi.settled(2)
    landed_once(pi, model)


@pytest.mark.parametrize(("ending", "messages"), [("return got", 0), ("throw new Error('oops')", 1)])
def test_a_result_that_a_script_waited_for_follows_only_if_the_script_fails(worker, start_pi, model, ending, messages):
    pi = start_pi("--tools", "+codemode")
    model.say(script(f"""const got = await tools.bg_run({{command: "echo k''iwi", wait: true}}); {ending}"""), "seen")
    pi.run("go")
    all_terminal(view(pi))
    assert len(pi.results()) == messages
    assert model.requests[-1].text.count("kiwi") == 1


def test_peer_mail_reaches_pi_by_its_name_and_wakes_it(pi, model):
    model.say("seen")
    pi.send("set_session_name", name="builder")
    with pitasks.Session() as peer:
        until(lambda: [one.name for one in peer.peers()] == ["builder"])
        assert peer.send("builder", "kiwi").wait(30) == "placed"
    assert "kiwi" in model.wait_for(bool).latest


def test_a_second_copy_of_the_extension_does_nothing(worker, start_pi, programs, model):
    (programs.tmp / "copy.js").write_text(extension_source())
    pi = start_pi("--extension", programs.tmp / "copy.js")
    model.say("seen")
    pi.command("/bg --wake echo k''iwi")
    pi.settled(1)
    landed_once(pi, model)
    assert len(pi.bridges()) == 1


def test_a_child_has_its_tools_before_any_bridge_starts(start_pi, model):
    pi = start_pi("--extension", child_extension(), env={"PI_SUBAGENT_CHILD": "1", "PITASKS_SESSION": "child"})
    model.say("an answer")
    pi.run("go")
    assert {"bg_run", "caller_ping"} <= set(model.requests[0].tools)
    assert pi.bridges() == []


def family(model, parent, child):
    """Scripts a parent and a child, which call the model in any order."""
    parent, child = iter(parent), iter(child)
    model.otherwise = lambda request: next(child if "caller_ping" in request.tools else parent)


def test_a_child_is_woken_by_its_own_task_and_the_parent_gets_one_result_and_the_cost(pi, model, job):
    def release(request):
        job.release()
        return "too early"

    slow = Call("bg_run", {"command": f"{job.command}; sleep 0.5"})
    family(
        model,
        parent=[Call("subagent", {"agent": "worker", "task": "find the fruit"}), "launched", "seen"],
        child=[slow, release, lambda request: f"it is {'kiwi' * request.latest.count('kiwi')}"],
    )
    pi.run("go")
    pi.settled(2)
    landed_once(pi, model)
    assert "it is kiwi" in model.requests[-1].latest
    assert len(model.requests) == 6
    pi.command("/do-reload")
    pi.command("/tasks")
    assert pi.send("get_session_stats")["cost"] == pytest.approx(6 * 0.04)


def test_a_result_that_a_child_waited_for_does_not_wake_it_again(pi, model):
    family(
        model,
        parent=[Call("subagent", {"agent": "worker", "task": "find the fruit", "wait": True}), "seen"],
        child=[Call("bg_run", {"command": "echo k''iwi", "wait": True}), "found it"],
    )
    pi.run("go")
    assert ["kiwi" in request.latest for request in model.requests] == [False, False, True, False]
    assert "found it" in model.requests[-1].latest


def test_a_childs_ping_interrupts_the_parents_wait_and_gets_its_answer(pi, model):
    def answer(request):
        assert "which fruit?" in request.latest
        return Call("bg_input", {"id": re.search(r"subagent (a\w+)", request.latest)[1], "text": "take lime"})

    family(
        model,
        parent=[Call("subagent", {"agent": "worker", "task": "ask", "wait": True}), answer, "answered", "seen"],
        child=[Call("caller_ping", {"text": "which fruit?"}), lambda request: f"kiwi, though told {request.latest}"],
    )
    pi.prompt("go")
    last = model.wait_for(lambda request: "kiwi" in request.latest)
    assert "take lime" in last.latest
    landed_once(pi, model)
