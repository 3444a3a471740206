"""A name stands for an id, and a wait can end at a listener or at a watch line."""

import asyncio
import json
import socket
import sys

import pytest

import pitasks
from pitasks.hosts.tools.calls import Call
from pitasks.hosts.tools.table import call_tool
from tests.parts import Server, Worker, free_port, until
from tests.parts import pitasks as command

ECHO = "while read line; do echo $line; done"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with Server() as server, Worker(server.url, env={"PITASKS_HOME": str(tmp_path_factory.mktemp("worker"))}):
        yield server.url


@pytest.fixture
def session(url, monkeypatch, tmp_path):
    """The command line's."""
    monkeypatch.setenv("PITASKS_URL", url)
    monkeypatch.chdir(tmp_path)
    yield (joined := pitasks.Session(join=True))
    joined.kill_all()


@pytest.fixture
def use(session, tmp_path):
    def call(tool, /, **arguments):
        reply = call_tool(tool, arguments, Call(session=session, cwd=str(tmp_path), id="call"))
        if reply.waiting:
            reply.waiting.close(reply.results)
        return reply.text

    return call


def test_a_name_means_the_sessions_latest_task_of_that_name(session, use):
    session.run("echo old", name="a/b 1.2")
    latest = session.run("echo new", name="a/b 1.2")
    start = session.run("echo named", name=latest.id[:6])
    assert session.task("a/b 1.2") == latest and session.task(latest.id[:6]) == start
    assert session.task(latest.id[:7]) == latest == session.task(latest.id)
    assert "\nnew\n" in command("wait", "a/b 1.2").stdout
    assert command("logs", "a/b 1.2").stdout == "new\n"
    assert "\nnew\n" in use("bg_status", id="a/b 1.2")

    session.run(f"echo up; {ECHO}", name="server", stdin=True, ready="up", persistent=True)
    assert "completed" in use("bg_run", command="true", after=["server"], wait=True)
    assert command("input", "server", "hello").returncode == 0
    assert command("kill", "server").returncode == 0 and session.task("server").result().state == "killed"
    session.map("echo {}", ["x", "y"], name="letters").wait(30)
    assert session.task("letters.2").result().output == "y\n"
    assert command("relay", "dismiss", latest.id[:6]).stdout == f"Dismissed result-{start.id}.\n"
    with pitasks.Session() as other, pytest.raises(pitasks.UnknownTask):
        other.task("server")


def test_a_name_is_found_behind_thousands_of_tasks(server):
    session = pitasks.Session("many", join=True)
    first = session.run("true", name="first", on="nobody")
    for _ in range(2001):
        session.run("echo first", name="later", on="nobody")
    assert session.task("first") == first


def test_a_wait_returns_at_watch_lines_and_is_their_only_delivery(session, use):
    task = session.run(ECHO, name="log", stdin=True, watch="^E", persistent=True)
    task.input("fine\nE1\n")
    until(lambda: list(session.mailbox.entries()))  # A line that came before the wait counts.
    result = task.wait_watch(30)
    assert (result.state, result.output) == ("running", "E1\n") and not list(session.mailbox.entries())
    with pytest.raises(TimeoutError):
        task.wait_watch(0.1)

    task.input("E2\n")
    done = command("wait", "--watch", "log")
    assert done.returncode == 0 and "printed these lines.\n<task-output>\nE2\n" in done.stdout
    task.input("E3\n")
    assert "\nE3\n" in use("bg_wait", watch=True)
    task.input("E4\n")
    assert asyncio.run(task.aio.wait_watch(30)).output == "E4\n" and not list(session.mailbox.entries())
    task.close_input()
    assert "completed" in use("bg_wait", ids=["log"])
    assert "\nE5\n" in use("bg_run", command="echo E5; sleep 600", watch="E", persistent=True, wait=True)


def test_a_server_is_ready_once_it_listens_and_then_has_no_time_limit(session, use, tmp_path):
    port = free_port()
    listen = f"import socket, time; s = socket.create_server(('127.0.0.1', {port})); time.sleep(600)"
    line = f'until [ -e go ]; do sleep 0.02; done; exec {sys.executable} -c "{listen}"'
    server = session.run(line, persistent=True, ready_port=port, ready_timeout="20s")
    client = session.run(f"exec 3<> /dev/tcp/127.0.0.1/{port}", after=server)
    with pytest.raises(TimeoutError):
        server.wait_ready(0.3)
    (tmp_path / "go").touch()
    assert server.wait_ready(30).state == "running" and client.wait(30).ok
    assert f"something else already listens on port {port}" in use("bg_run", command="true", ready_port=port, wait=True)

    quick = session.run("echo up; sleep 1.5", ready="up", ready_timeout=1)
    assert quick.wait(30).ok


def test_a_server_that_never_gets_ready_fails_with_its_dependants(session):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
        server = session.run("echo up; sleep 600", persistent=True, ready="up", ready_port=port, ready_timeout=1)
        assert session.run("true", after=server).wait(30).state == "cancelled"
    result = server.wait_ready(30)
    assert (result.state, result.error) == ("failed", f"it was not ready after 1s: nothing listened on port {port}")
    done = command("run", "--wait", "--json", "--ready", "up", "--ready-timeout", "0.2", "--", "sleep 600")
    assert done.returncode and json.loads(done.stdout)["error"].endswith("no line matched its pattern")
    for options, cause in [
        ({"ready_timeout": 5}, "needs a sign to wait for"),
        ({"ready_port": 70000}, "from 1 to 65535"),
        ({"ready_port": 80, "network": False}, "nothing could reach its port"),
    ]:
        with pytest.raises(pitasks.BadInput, match=cause):
            session.run("true", **options)


@pytest.mark.parametrize(
    ("given", "seconds", "told"),
    [
        (120000, 120, '`timeout` 120000 was read as milliseconds: 2m. For seconds, give "120000s".'),
        ("30000", 30, "was read as milliseconds: 30s"),
        (5000, 5000, "`timeout` 5000 was read as seconds: 1h23m."),
        (36000, 36000, None),
        ("120000s", "120000s", None),
    ],
)
def test_a_model_is_told_how_a_doubtful_time_was_read(session, use, given, seconds, told):
    reply = use("bg_run", command="true", timeout=given)
    assert told in reply if told else "was read" not in reply
    assert session.task("true").details().about.options["timeout"] in (seconds, str(seconds))


def test_a_reply_agrees_with_itself_and_names_arguments(session, use):
    use("bg_run", command="sleep 600", name="server", persistent=True, timeout=0.1)
    until(session.task("server").done)
    status = use("bg_status", id="server")
    assert "timed out" in status and "bg_kill" not in status
    launch = use("bg_run", command="true", after=["server"])
    assert "was cancelled" in launch and "Launched" not in launch

    assert "give `cwd`, or `workspace`" in use("bg_run", command="true", cwd="nowhere", wait=True)
    assert "(`keep_daemons` leaves them running)" in use("bg_run", command="sleep 600 & true", wait=True)
    assert "launch it with `sandbox` workspace" in use("bg_run", command="touch a", sandbox="read-only", wait=True)
    assert "give --cwd, or --workspace" in session.run("true", cwd="nowhere").wait(30).error
