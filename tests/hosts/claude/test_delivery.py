"""The real Claude Code as a parent."""

import json
import re
import signal
import threading

import pytest

import pitasks
from pitasks.broker import keys
from tests.hosts.claude.turns import ALLOWED, ASKING
from tests.hosts.mcp_client import ids_in
from tests.hosts.parents import PROMPT, launch, open_sessions, statuses, turn, woken
from tests.hosts.script import Call, Shell
from tests.parts import is_gone, until

pytestmark = pytest.mark.hosts


@pytest.fixture
def ripen(programs):
    return lambda fruit: (programs.project / fruit).touch()


@pytest.mark.parametrize("kind", ["terminal", "stream"])
def test_claude_code_calls_bg_run_and_is_woken_from_idle_once(kind, start, model, server, ripen):
    claude = start(kind)
    assert "wake you" in turn(claude, model, launch("kiwi")).latest
    assert "ripe-kiwi" in woken(claude, model, lambda: ripen("kiwi")).latest
    until(lambda: statuses(server) == ["terminal"])
    assert turn(claude, model).text.count("ripe-kiwi") == 1
    assert len(model.requests) == 4


@pytest.mark.parametrize("size", ["small", "large"])
def test_a_result_that_ends_mid_run_is_placed_before_the_next_model_call(size, start, model, server, ripen):
    def once_it_has_ended(request):
        ripen("kiwi")
        until(lambda: statuses(server) == ["completing"] * 3)
        return Shell("true")

    claude = start()
    launches = [launch("kiwi", "seq 1800" if size == "large" else "") for _ in range(3)]
    assert turn(claude, model, launches, once_it_has_ended).latest.count("ripe-kiwi") == 3
    until(lambda: statuses(server) == ["terminal"] * 3)
    assert turn(claude, model).text.count("ripe-kiwi") == 3
    assert len(model.requests) == 4


def test_results_that_end_during_the_last_model_call_share_one_wake(start, model, server, ripen):
    def once_they_have_ended(request):
        ripen("kiwi")
        until(lambda: statuses(server) == ["completing"] * 5)
        return "I will hear later."

    claude = start()
    assert turn(claude, model, [launch("kiwi") for _ in range(5)], once_they_have_ended).latest.count("ripe-kiwi") == 5
    until(lambda: statuses(server) == ["terminal"] * 5)
    assert turn(claude, model).text.count("ripe-kiwi") == 5


def test_a_result_that_was_waited_for_is_not_pushed_too(start, model, server, ripen):
    claude = start()
    ripen("kiwi")
    assert "ripe-kiwi" in turn(claude, model, launch("kiwi", wait=True)).latest
    until(lambda: statuses(server) == ["terminal"])
    assert turn(claude, model).text.count("ripe-kiwi") == 1
    assert len(model.requests) == 3


def test_a_result_that_does_not_wake_comes_with_the_next_prompt(start, model, server, ripen):
    claude = start()
    turn(claude, model, launch("kiwi", wake=False))
    ripen("kiwi")
    until(lambda: statuses(server) == ["completing"])
    latest = turn(claude, model).latest
    assert (PROMPT in latest, "ripe-kiwi" in latest, len(model.requests)) == (True, True, 3)


def test_esc_during_a_wait_loses_nothing(start, model, server, ripen):
    claude = start()
    model.say(launch("kiwi", wait=True))
    claude.say("go")
    until(lambda: server.call("KEYS", keys.PINGABLE + "*"))
    claude.press("\x1b")
    claude.wait_for("Interrupted")
    assert "ripe-kiwi" in woken(claude, model, lambda: ripen("kiwi")).latest
    until(lambda: statuses(server) == ["terminal"])
    assert turn(claude, model).text.count("ripe-kiwi") == 1


def test_esc_holds_a_result_that_had_already_ended_for_the_next_prompt(start, model, server, ripen):
    claude, interrupted = start(), threading.Event()
    model.say(launch("kiwi"), lambda request: interrupted.wait(60) and "too late")
    claude.say("go")
    model.wait_for(lambda request: "Launched" in request.latest)
    ripen("kiwi")
    until(lambda: statuses(server) == ["completing"])
    claude.press("\x1b")
    claude.wait_for("Interrupted")
    interrupted.set()
    mailbox = pitasks.Session(open_sessions(server)[0], join=True).mailbox
    until(lambda: [message.intent for message in mailbox.entries()] == ["nextTurn"])
    assert turn(claude, model).text.count("ripe-kiwi") == 1
    assert len(model.requests) == 3


def test_two_conversations_in_one_folder_each_get_their_own_result(start, model, server, ripen):
    first, second = start(), start()
    turn(first, model, launch("kiwi"))
    turn(second, model, launch("plum"))
    assert len(ids_in(turn(first, model, Call("bg_status")).latest)) == 1
    assert re.findall("ripe-[a-z]+", woken(second, model, lambda: ripen("plum")).text) == ["ripe-plum"]
    assert re.findall("ripe-[a-z]+", woken(first, model, lambda: ripen("kiwi")).text) == ["ripe-kiwi"]


def test_a_peers_mail_wakes_it_under_its_conversation_id(start, model, server, programs):
    claude = start()
    turn(claude, model)
    [transcript] = until(lambda: list(programs.claude_dir.glob("projects/*/*.jsonl")), "its transcript")
    with pitasks.Session("neighbour") as neighbour:
        assert "ripe-fig" in woken(claude, model, lambda: neighbour.send(transcript.stem, "ripe-fig")).latest


def test_clear_cancels_the_old_tasks_and_nothing_crosses_into_the_new_conversation(start, model, server, ripen):
    claude = start()
    [old] = ids_in(turn(claude, model, launch("kiwi")).latest)
    before = open_sessions(server)
    claude.say("/clear")
    assert pitasks.Session("onlooker", join=True).task(old).wait(30).state == "cancelled"
    until(lambda: open_sessions(server) not in ([], before))
    turn(claude, model, launch("plum"))
    request = woken(claude, model, lambda: ripen("plum"))
    assert "ripe-plum" in request.latest and old not in request.text


def test_compaction_keeps_the_session(start, model, ripen):
    claude = start()
    turn(claude, model, launch("kiwi"))
    model.say("a summary")
    claude.say("/compact")
    claude.wait_for("Compacted")
    assert woken(claude, model, lambda: ripen("kiwi")).text.count("ripe-kiwi") == 1


def test_quitting_cancels_its_tasks_and_resuming_says_so(start, model, worker, start_worker):
    worker.close()  # It would close the session of a dead owner by itself.
    start_worker("far", env={"PITASKS_MACHINE": "far"})
    claude = start()
    [id] = ids_in(turn(claude, model, launch("kiwi", on="far")).latest)
    claude.say("/exit")
    assert pitasks.Session("onlooker", join=True).task(id).wait(30).state == "cancelled"
    resumed = start("terminal", *ALLOWED, "--continue")
    assert f"Cancelled: task {id}" in turn(resumed, model, Call("bg_status")).text


@pytest.mark.parametrize("stop", ["kill", "terminate"])
def test_tasks_outlive_the_mcp_server_and_their_results_land_once_it_is_back(stop, start, model, server, ripen):
    claude = start()
    turn(claude, model, launch("kiwi"))
    mcp_server = claude.mcp_server()
    getattr(mcp_server, stop)()
    until(lambda: is_gone(mcp_server.pid))
    ripen("kiwi")
    until(lambda: statuses(server) == ["completing"])
    claude.say("/mcp reconnect pitasks")
    claude.wait_for("econnected")
    assert turn(claude, model, Call("bg_status")).text.count("ripe-kiwi") == 1
    until(lambda: statuses(server) == ["terminal"])


def test_claude_code_works_through_an_outage_and_is_woken_after_it(start, model, server, ripen):
    claude = start()
    turn(claude, model, launch("kiwi"))
    server.kill()
    ripen("kiwi")
    assert "can't reach the broker" in turn(claude, model, Call("bg_status")).latest
    assert woken(claude, model, server.start).text.count("ripe-kiwi") == 1


def test_claude_code_works_while_the_broker_is_frozen(start, model, server):
    claude = start()
    turn(claude, model)
    server.process.send_signal(signal.SIGSTOP)
    assert "fig" in turn(claude, model, Shell("echo fig")).latest


def test_the_guard_asks_at_the_terminal(start, model, server):
    claude = start()
    model.say(Call("bg_run", {"command": "false && chmod 777 nothing"}), "the end")
    claude.say("go")
    claude.wait_for("Allow this command?")
    claude.press("\x1b")
    assert "did not allow" in model.wait_for(lambda request: request.tool_results).latest
    assert statuses(server) == []


@pytest.mark.parametrize(("rule", "answer"), [("Bash(chmod:*)", "exit code 1"), ("Bash", "The guard found")])
def test_the_guard_gives_way_to_a_rule_that_names_the_command(rule, answer, programs, model):
    model.say(Call("bg_run", {"command": "false && chmod 777 nothing", "wait": True}), "the end")
    programs.run("claude", "--print", *ASKING, "--allowedTools", rule, input="go")
    assert answer in model.wait_for(lambda request: request.tool_results).latest


@pytest.mark.parametrize("saving", [[], ["--no-session-persistence"]])
def test_a_one_shot_run_waits_for_its_own_task_and_not_for_a_server(saving, programs, model, ripen):
    server_task = Call("bg_run", {"command": "sleep 600", "persistent": True})
    model.say([launch("kiwi"), server_task], lambda request: ripen("go") or "waiting", "the answer")
    with pitasks.Session() as helper:
        helper.run("until [ -e go ]; do sleep 0.02; done; sleep 1; touch kiwi", cwd=programs.project)
        done = programs.run("claude", "--print", *ALLOWED, *saving, input="go")
    assert done.stdout.strip() == "the answer", done.stderr
    assert (len(model.requests), model.requests[-1].text.count("ripe-kiwi")) == (3, 1)
    assert not any(tool.endswith(("cron_manage", "peer_send")) for tool in model.requests[0].tools)


def test_a_one_shot_run_hears_each_of_many_long_results_once(programs, model, server, ripen):
    def go_on(request):
        ripen("kiwi")
        return Call("bg_wait") if "Call bg_wait" in request.latest else "waiting"

    model.say([launch("kiwi", "seq 1800") for _ in range(12)])
    model.otherwise = go_on
    assert programs.run("claude", "--print", *ALLOWED, input="go").returncode == 0
    assert model.requests[-1].text.count("ripe-kiwi") == 12


def test_output_that_names_another_result_does_not_count_as_its_placement(start, model, server, ripen, programs):
    claude = start()
    [id] = ids_in(turn(claude, model, launch("kiwi")).latest)
    assert id in turn(claude, model, Shell(f"echo '[pitasks: result-{id}]'"), Call("bg_status")).tool_results[1]
    assert "ripe-kiwi" in woken(claude, model, lambda: ripen("kiwi")).latest


def test_a_subagents_answer_wakes_it_whole(start, model, programs):
    agents = programs.pi_dir / "agents"
    agents.mkdir()
    command = "until [ -e kiwi ]; do sleep 0.02; done; seq 5000"
    (agents / "counts.md").write_text(f"---\nname: counts\nrunner: command\ncommand: {command}\n---\n")
    claude = start()
    turn(claude, model, Call("subagent", {"agent": "counts", "task": "count"}))
    assert "\n".join(map(str, range(1, 5001))) in woken(claude, model, (programs.project / "kiwi").touch).latest


def test_help_version_and_a_run_that_calls_no_tool_open_no_session(programs, model, server):
    model.say("the answer")
    for arguments in (["--help"], ["--version"], ["--print", "hello"]):
        assert programs.run("claude", *arguments).returncode == 0
    assert server.call("KEYS", keys.SESSION + "*") == []


def test_a_stream_ends_promptly_when_its_input_does(start, model):
    claude = start("stream")
    turn(claude, model, launch("kiwi", wake=False))
    claude.process.stdin.close()
    assert claude.process.wait(25) == 0


def test_without_hooks_results_ride_along_with_tool_replies(start, model, server, programs, ripen):
    (programs.claude_dir / "settings.json").write_text("{}")
    claude = start("stream", "--allowedTools", "mcp__pitasks")
    assert "nothing here can wake you" in turn(claude, model, launch("kiwi")).latest
    ripen("kiwi")
    until(lambda: statuses(server) == ["completing"])
    assert turn(claude, model, Call("bg_status"), Call("bg_status")).text.count("ripe-kiwi") == 1


def test_claude_codes_own_subagent_is_told_to_wait_and_its_wait_is_the_delivery(programs, model, ripen):
    def after_the_launch(request):
        assert "call bg_wait" in request.latest
        ripen("kiwi")
        return Call("bg_wait")

    helper = {"description": "help", "prompt": "do it", "subagent_type": "general-purpose", "run_in_background": False}
    model.say(Call("Agent", helper), launch("kiwi"), after_the_launch, "helped", "the answer")
    done = programs.run("claude", "--print", *ALLOWED, input="go")
    assert done.stdout.strip() == "the answer", done.stderr
    assert ["ripe-kiwi" in request.text for request in model.requests] == [False, False, False, True, False]


def test_a_schedule_pauses_while_another_conversation_is_resumed(start, model, server, ripen):
    def resume(id):
        claude.say(f"/resume {id}")
        until(lambda: open_sessions(server) == [id])
        claude.wait_for("for shortcuts")

    claude = start()
    turn(claude, model)
    [first] = open_sessions(server)
    claude.say("/clear")
    [second] = until(lambda: {*open_sessions(server)} - {first})
    turn(claude, model, Call("cron_manage", {"action": "add", "command": "true", "every": "1h"}))
    resume(first)
    assert "no schedules" in turn(claude, model, [Call("cron_manage", {"action": "list"}), launch("plum")]).latest
    assert "ripe-plum" in woken(claude, model, lambda: ripen("plum")).latest
    resume(second)
    assert "every 1h" in turn(claude, model, Call("cron_manage", {"action": "list"})).latest


def test_a_result_that_claude_code_dropped_is_sent_once_more(start, model, server, programs, ripen):
    settings = programs.claude_dir / "settings.json"
    installed = json.loads(settings.read_text())
    boundary = installed["hooks"]["PostToolBatch"][0]["hooks"][0]
    boundary["command"] = f"({boundary['command']}) > /dev/null"
    settings.write_text(json.dumps(installed))

    def once_it_has_ended(request):
        ripen("kiwi")
        until(lambda: statuses(server) == ["completing"])
        return Shell("true")

    claude = start()
    assert turn(claude, model, launch("kiwi"), once_it_has_ended, "it never came").text.count("ripe-kiwi") == 1
    until(lambda: statuses(server) == ["terminal"])


def test_a_claude_code_child_is_woken_by_its_own_task_and_the_parent_gets_one_result(start, model, programs, ripen):
    settings = programs.claude_dir / "settings.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"permissions": {"allow": ["Bash"]}}))

    def answer(request):
        if PROMPT in request.text:
            if "picked-kiwi" in request.latest:
                return "ΩΩΩΩ"
            return "asked" if request.tool_results else Call("subagent", {"agent": "worker", "task": "pick fruit"})
        if "ripe-kiwi" in request.latest:
            return "picked-kiwi"
        return ripen("kiwi") or "waiting" if request.tool_results else launch("kiwi")

    model.otherwise = answer
    claude = start()
    claude.say(PROMPT)
    claude.wait_for("ΩΩΩΩ")
    text = turn(claude, model).text
    assert (text.count("picked-kiwi"), text.count("ripe-kiwi")) == (1, 0)
