"""`pitasks mcp`, driven by the SDK's own client."""

import re
import sys
from pathlib import Path

import mcp_types as types
import pytest

import pitasks
from pitasks.broker import keys
from pitasks.hosts.tools.table import TOOLS
from tests.hosts.mcp_client import McpClient, ids_in
from tests.parts import is_gone, until

# The guard asks about it, and it does nothing: `false` ends the line.
RISKY = "false && chmod 777 nothing"


@pytest.fixture(autouse=True)
def user_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def client(worker, tmp_path):
    with McpClient(tmp_path, {"PITASKS_SESSION": "talk"}) as started:
        yield started


def statuses():
    return [task.status for task in pitasks.read_async_tasks("talk")]


def test_the_sdks_client_can_call_every_tool(client, tmp_path):
    agents = tmp_path / ".pi" / "agent" / "agents"
    agents.mkdir(parents=True)
    (agents / "shout.md").write_text("---\nname: shout\ndescription: Loud\nrunner: command\ncommand: tr a-z A-Z\n---\n")
    listed = {tool.name: tool for tool in client.tools()}
    assert list(listed) == [tool.name for tool in TOOLS if tool.name != "caller_ping"]
    assert "shout (Loud)" in listed["subagent"].description

    reader, sleeper = client.launch("cat", stdin=True), client.launch("sleep 600")
    client.call("bg_input", id=reader, text="kiwi")
    until(lambda: "\nkiwi\n" in client.call("bg_logs", id=reader))
    assert ids_in(client.call("bg_status")) == [reader, sleeper]
    assert client.call("bg_kill", id=sleeper).startswith("Killed by orchestrator")
    waiting = client.start("bg_wait")
    pitasks.Session("talk", join=True).task(reader).close_input()
    assert "\nkiwi\n" in waiting.result().content[0].text

    answer = client.call("subagent", agent="shout", task="plum", wait=True)
    assert "PLUM" in answer
    assert "persist_session" in client.error("subagent_resume", id=ids_in(answer)[0], task="more")

    schedule = re.search(r"schedule (\w+)", client.call("cron_manage", action="add", command="date", every="1h"))[1]
    assert schedule in client.call("cron_manage", action="list")
    client.call("cron_manage", action="remove", id=schedule)
    assert client.call("cron_manage", action="list") == "There are no schedules."

    with pitasks.Session("neighbour") as neighbour:
        assert client.call("peer_list").startswith("neighbour: ")
        client.call("peer_send", peer="neighbour", text="fig")
        assert "\nfig\n" in next(neighbour.messages(timeout=30)).text


def test_the_sdks_client_can_ping_from_a_child(session, tmp_path):
    agents = tmp_path / ".pi" / "agent" / "agents"
    agents.mkdir(parents=True)
    (tmp_path / "child.py").write_text(
        "from tests.hosts.mcp_client import McpClient\n"
        "with McpClient('.') as client:\n"
        "    print(client.call('caller_ping', text='which fruit?'))\n"
    )
    (agents / "asks.md").write_text(f"---\nname: asks\nrunner: command\ncommand: {sys.executable} child.py\n---\n")
    child = session.agent("asks", "go", cwd=tmp_path, env={"PYTHONPATH": str(Path(__file__).parents[2])})
    ping = next(session.messages(timeout=60))
    assert (ping.type, "which fruit?" in ping.text) == ("subagent_ping", True), ping.text
    child.input("quince")
    assert "Your caller answered:\nquince" in child.wait(60).output


def test_a_waiting_result_rides_along_with_the_next_reply_once(client, tmp_path):
    client.launch("until [ -e go ]; do sleep 0.02; done; echo kiwi", name="fruit")
    (tmp_path / "go").touch()
    until(lambda: statuses()[0] == "completing")
    assert "\nkiwi\n" in client.call("peer_list")
    assert "kiwi" not in client.call("bg_status")
    assert statuses()[0] == "terminal"


def test_results_that_end_together_come_once_each_however_they_are_asked_for(client, tmp_path):
    command = "until [ -e go ]; do sleep 0.1; done; echo fruit-{}; seq 1800"
    launched = [client.launch(command.format(number), name="fruit") for number in range(30)]
    waits = [client.start("bg_wait", ids=launched[:3]), client.start("bg_wait", ids=launched[10:20], any=True)]
    (tmp_path / "go").touch()
    replies = [wait.result().content[0].text for wait in waits]
    while set(statuses()) != {"terminal"}:
        replies += [client.call("bg_status"), client.call("bg_wait")]
    assert sorted(map(int, re.findall(r"fruit-(\d+)", "".join(replies)))) == list(range(30))


def test_a_cancelled_wait_stops_nothing_and_its_result_still_comes(client, server, tmp_path):
    id = client.launch("until [ -e go ]; do sleep 0.02; done; echo kiwi", name="fruit")
    waiting = client.start("bg_wait", ids=[id])
    until(lambda: server.call("KEYS", keys.PINGABLE + "talk"))
    waiting.cancel()
    client.call("peer_list")
    (tmp_path / "go").touch()
    until(lambda: "\nkiwi\n" in client.call("peer_list"))
    assert "kiwi" not in client.call("bg_wait")


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_guard_asks_the_person_and_only_a_yes_launches(worker, tmp_path, mode):
    answers = [("decline", None), ("accept", {"allow": False}), ("accept", {"allow": True})]
    asked = []

    async def ask(context, params):
        asked.append(params.message)
        action, content = answers.pop(0)
        return types.ElicitResult(action=action, content=content)

    with McpClient(tmp_path, {"PITASKS_SESSION": "talk"}, elicitation_callback=ask, mode=mode) as client:
        assert "did not allow" in client.error("bg_run", command=RISKY)
        assert "did not allow" in client.error("bg_run", command=RISKY)
        assert statuses() == []
        client.launch(RISKY)
        assert len(statuses()) == 1
    assert len(asked) == 3 and all(RISKY in question for question in asked)


def test_a_client_that_cannot_ask_is_blocked(client):
    assert "blocked" in client.error("bg_run", command=RISKY)


def test_when_the_client_goes_its_tasks_are_cancelled_unless_detached(client, tmp_path):
    tied = client.launch("echo $$ > pid; exec sleep 600")
    free = client.launch("until [ -e go ]; do sleep 0.02; done", detach=True)
    pid = int(until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text()))
    client.start("bg_wait")
    client.close()
    until(lambda: is_gone(pid))
    (tmp_path / "go").touch()
    results = pitasks.Session("onlooker", join=True).wait([tied, free], 30)
    assert [result.state for result in results] == ["cancelled", "completed"]


def test_an_outage_is_an_error_reply_and_the_result_comes_afterwards(client, server, tmp_path):
    client.launch("until [ -e go ]; do sleep 0.02; done; echo kiwi", name="fruit")
    server.kill()
    assert "can't reach the broker" in client.error("bg_run", command="true")
    (tmp_path / "go").touch()
    server.start()
    assert client.call("bg_wait").count("\nkiwi\n") == 1


def test_listing_the_tools_starts_nothing(home, tmp_path):
    with McpClient(tmp_path) as client:
        assert client.tools()
    assert list(home.iterdir()) == []
