"""`peers`, `send`, `relay` and `sessions`."""

import json
import subprocess

import pytest

import pitasks
from tests.parts import BIN
from tests.parts import pitasks as command
from tests.relay.looks import collect, ended, statuses


def data(*arguments, **options):
    return json.loads(command(*arguments, "--json", **options).stdout)


def test_a_person_writes_to_an_agent_sees_it_placed_and_gets_the_answer(server):
    with pitasks.Session("agent-1", name="reviewer") as agent:
        assert [(peer["id"], peer["name"]) for peer in data("peers")] == [("agent-1", "reviewer")]
        sent = data("send", "reviewer", "-", input="two\nlines")
        assert (sent["to"], sent["status"]) == ("agent-1", "waiting")
        [message] = collect(agent)
        assert "\ntwo\nlines\n" in message.text
        assert command("relay", "receipt", sent["id"]).stdout == "placed\n"
        agent.send(message.details["from"], "looks good")
        assert "looks good" in command("inbox").stdout


@pytest.mark.parametrize(("fate", "code"), [("placed", 0), ("closed", 125), ("ignored", 75)])
def test_send_can_wait_for_the_placement(server, fate, code):
    options = ["--timeout", "0.1"] if fate == "ignored" else ["--wait"]
    with (
        pitasks.Session("agent") as agent,
        subprocess.Popen([BIN / "pitasks", "send", "agent", "hi", *options], stdout=subprocess.PIPE) as sender,
    ):
        message = next(agent.messages(30))
        {"placed": message.ack, "closed": agent.close, "ignored": list}[fate]()
        assert (sender.wait(30), sender.stdout.read().decode()) == (code, f"{message.id}\n")


def test_relay_says_where_each_message_stands_and_why(session, start_host):
    host = start_host(session, "boundaries")
    host.start_run()
    goal = pitasks.Goal("ship", 1)
    for options in ({"wake": True}, {}, {"goal": goal}):
        host.receive(session.run("true", **options))
    ended(session.run("true"))
    with session.waiting(session.run("true")) as waiting:
        list(waiting.results())
        assert [(one["state"], one["why"]) for one in data("relay")] == [
            ("held", "the host cannot take it yet"),
            ("submitted", "it goes in with the next run"),
            ("withheld", "the owner of its goal has not admitted it"),
            ("waiting", "its owner has not taken it yet"),
            ("reserved", "a wait will return it"),
        ]
    assert data("relay", "--session", "another") == []
    assert len(data("relay", "--session", "another", "--all-sessions")) == 5


def test_a_message_that_the_host_still_has_can_be_dismissed_but_not_resent(session, host):
    task = session.run("echo kiwi")
    host.receive(task)
    refusal = command("relay", "resend", task.id)
    assert (refusal.returncode, "could deliver it twice" in refusal.stderr) == (125, True)
    assert command("relay", "dismiss", task.id).stdout == f"Dismissed result-{task.id}.\n"
    assert (statuses(session), data("show", task.id)["output"]) == ({task.id: "terminal"}, "kiwi\n")


@pytest.mark.parametrize("owned", [True, False])
def test_sessions_lists_a_session_and_closes_it(worker, owned):
    session = pitasks.Session("review-42", join=not owned, name="review")
    unheard, running = session.run("true"), session.run("sleep 60")
    ended(unheard)
    [listed] = data("sessions")
    assert [listed[name] for name in ("state", "listed", "waiting")] == ["open" if owned else "ownerless", 2, 1]
    assert command("sessions", "close", "review").stdout == "Closed review-42, and cancelled 1 task.\n"
    assert (ended(running).state, data("sessions")) == ("cancelled", [])
    assert unheard.result().status == ("completing" if owned else "terminal")
    session.close()


@pytest.mark.parametrize(
    "arguments",
    [
        ["send", "nobody", "hi"],
        ["send", "nobody", "hi", "--timeout", "soon"],
        ["relay", "resend", "b123"],
        ["relay", "dismiss", ""],
        ["relay", "receipt", "\udcff"],
        ["relay", "--session", "\udcff"],
        ["sessions", "close", ""],
    ],
)
def test_bad_input_gets_one_line(server, arguments):
    with pitasks.Session() as bystander:
        bystander.run("true").kill()
        refusal = command(*arguments)
        assert (refusal.returncode, refusal.stdout, refusal.stderr.count("\n")) == (2, "", 1)
        assert len(collect(bystander)) == 1
