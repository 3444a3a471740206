"""`pitasks dash` as a process: who gets an answer, what its buttons do, and how it starts and stops."""

import os
import re
import signal
import socket
import subprocess
import sys

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from pitasks import Session
from pitasks.broker import keys
from tests.dashboard.parts import HOSTILE, Dash, report_cost, stuck_result, when_running
from tests.parts import Server, free_port, pitasks, until

PAGES = ("/", "/metrics", "/static/main.js", "/api/overview", "/api/session", "/api/task", "/api/log", "/missing")
BUTTONS = ("/api/kill", "/api/resend", "/api/dismiss")


def metrics(dash):
    reply = dash.request("/metrics", token=None, headers={"Authorization": f"Bearer {dash.token}"})
    samples = [sample for family in text_string_to_metric_families(reply.text) for sample in family.samples]
    return {" ".join([sample.name, *sample.labels.values()]): sample.value for sample in samples}


def test_its_first_line_is_a_loopback_address_with_a_new_token(dash):
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=[\w-]{32}", dash.url)
    listening = [one.laddr for one in psutil.Process(dash.process.pid).net_connections() if one.status == "LISTEN"]
    assert listening == [("127.0.0.1", dash.port)]
    port = free_port()
    with Dash("--port", port) as other:
        assert (other.port, other.request("/").status) == (port, 200)
        assert other.request("/", token=dash.token).status == 403


def test_it_serves_its_own_scripts_and_no_other_file(dash):
    assert [dash.request(f"/static/{name}").status for name in ("main.js", "../app.py", "%2e%2e/app.py")] == [
        200,
        404,
        404,
    ]


def test_a_request_without_the_token_or_from_elsewhere_gets_nothing(dash, session):
    task = when_running(session.run("sleep 600"))
    strangers = [
        {"token": None},
        {"token": ""},
        {"token": dash.token[:-1]},
        {"token": "é" * 32},
        {"token": None, "headers": {"Authorization": "Bearer wrong"}},
        {"token": None, "headers": {"Cookie": f"token={dash.token}"}},
        {"headers": {"Host": f"example.test:{dash.port}"}},
        {"headers": {"Host": f"localhost.example.test:{dash.port}"}},
        {"headers": {"Origin": "http://example.test"}},
        {"headers": {"Origin": "null"}},
        {"headers": {"Origin": f"http://127.0.0.1:{dash.port + 1}"}},
        {"headers": {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"}},
        {"headers": {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"}},
    ]
    for stranger in strangers:
        for path in PAGES + BUTTONS:
            reply = dash.request(path, "POST" if path in BUTTONS else "GET", id=task.id, **stranger)
            assert (reply.status, reply.text) == (403, ""), (path, stranger)
    assert dash.request("/api/kill", id=task.id).status == 405
    assert task.details().state.stop is None
    tunnel = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    assert dash.request("/api/task", headers=tunnel, id=task.id).status == 200


def test_the_page_never_holds_the_brokers_password():
    with Server(tcp=True, password="sesame-1234") as server, Dash("--url", server.url) as dash:
        assert f"127.0.0.1:{server.port}" in dash.request("/").text
        replies = [dash.request(path).text for path in PAGES]
        server.kill()
        replies += [dash.request("/api/task", id="b1").text]
        assert "can't reach" in replies[-1]
        assert "sesame" not in "".join(replies)


def test_kill_has_the_origin_user_and_another_users_task_needs_force(dash, session, server):
    task = when_running(session.run("sleep 600"))
    state = server.call("HGET", keys.TASK + task.id, "state")
    server.call("HSET", keys.TASK + task.id, "state", re.sub(rb'"user":"[^"]*"', b'"user":"guest"', state))
    refusal = dash.request("/api/kill", "POST", id=task.id)
    assert (refusal.status, task.result().state) == (409, "running")
    assert dash.request("/api/kill", "POST", id=task.id, force="true").json == {"done": True}
    assert task.wait(30).kill_origin == "user"
    assert dash.request("/api/kill", "POST", id=task.id).json == {"done": False}


def test_looking_delivers_nothing_and_a_log_is_plain_text(dash, session):
    task = session.run(f"printf '\\033[31m%s\\n1%%\\r100%%\\n' '{HOSTILE}'")
    until(lambda: task.result().outcome)
    page = dash.request("/api/task", id=task.id).json
    log = dash.request("/api/log", id=task.id)
    assert page["log"] == log.text == f"{HOSTILE}\n100%\n"
    assert (log.headers.get_content_type(), log.headers["x-content-type-options"]) == ("text/plain", "nosniff")
    assert dash.request("/api/task", id=task.id, seen=page["logSize"]).json["log"] is None
    dash.overview_when(lambda seen: seen["sessions"][0]["unread"] == 1)
    assert next(session.messages(timeout=30)).task_id == task.id


def test_a_flood_reaches_the_page_as_both_ends_and_the_plain_log_whole(dash, session):
    task = session.run("echo first; yes | head -c 3000000; echo last")
    task.wait(60)
    log = dash.request("/api/task", id=task.id).json["log"]
    assert log.startswith("first\n") and log.endswith("last\n") and "bytes dropped" in log and len(log) < 200_000
    assert len(dash.request("/api/log", id=task.id).text) == 3_000_011


def test_a_task_whose_log_is_gone_shows_the_output_in_its_result(dash, start_worker, session, server, tmp_path):
    start_worker("far", env={"PITASKS_MACHINE": "far", "PITASKS_HOME": str(tmp_path)})
    task = session.run("seq 20000", on="far")
    task.wait(30)
    assert server.call("DEL", *server.call("KEYS", f"{keys.LOG}{task.id}:*"))
    assert dash.request("/api/task", id=task.id).json["log"] == task.result().output


def test_bad_requests_get_a_line_that_names_the_cause(dash):
    for path, parameters, status, cause in [
        ("/api/task", {"id": "nope"}, 404, "no task 'nope'"),
        ("/api/log", {"id": "nope"}, 404, "no task 'nope'"),
        ("/api/session", {"id": "nope"}, 404, "not open"),
        ("/api/task", {}, 400, "`id`"),
        ("/api/overview", {"window": "-1"}, 400, "window"),
    ]:
        reply = dash.request(path, **parameters)
        assert reply.status == status and cause in reply.json["error"]


def test_metrics_give_the_fleets_figures_and_say_when_the_broker_is_away(dash, start_worker, server):
    worker = start_worker("--slots", 3)
    session = Session("counted", join=True)
    stuck_result(session, "uncertain")
    report_cost(session.run("sleep 600"), 0.25)
    session.run("true", after=session.run("true", on="gpu"))
    expected = {
        "pitasks_broker_up": 1,
        "pitasks_launches_total": 4,
        "pitasks_tasks_blocked": 1,
        "pitasks_tasks_listed queued": 2,
        "pitasks_tasks_listed completed": 1,
        "pitasks_messages uncertain": 1,
        "pitasks_sessions ownerless": 1,
        "pitasks_cost_dollars": 0.25,
        "pitasks_queue_depth gpu": 1,
        "pitasks_queue_workers gpu": 0,
        "pitasks_queue_free_slots default": 2,
        "pitasks_workers serving": 1,
        f"pitasks_worker_slots_used own {worker.name}": 1,
    }
    found = metrics(dash)
    assert {name: found.get(name) for name in expected} == expected
    server.kill()
    until(lambda: metrics(dash) == {"pitasks_broker_up": 0})
    server.start()
    until(lambda: metrics(dash).get("pitasks_launches_total") == 4)


def test_it_starts_the_private_broker_once_and_does_not_undo_down(home):
    with Dash() as dash:
        assert len(dash.request("/api/overview").json["workers"]) == 1
        assert pitasks("run", "--on", "gpu", "true").returncode == 0
        [(_, advice)] = dash.overview_when(lambda seen: seen["attention"])["attention"]
        assert "pitasks-worker gpu --url unix://" in advice
        assert pitasks("down", "--force").returncode == 0
        dash.overview_when(lambda seen: "private broker is not running" in seen.get("error", ""))
        assert not (home / "broker" / "socket").exists()
        assert pitasks("ps").returncode == 0
        dash.overview_when(lambda seen: seen.get("workers"))


def test_it_starts_during_an_outage_and_stops_at_ctrl_c(server):
    server.kill()
    with Dash(env={"PITASKS_DASH_TOKEN": "kept-between-restarts"}) as dash:
        assert dash.token == "kept-between-restarts"
        assert dash.request("/api/overview").status == 503
        dash.process.send_signal(signal.SIGINT)
        assert dash.process.wait(30) == 130


@pytest.mark.parametrize("fault", ["port", "token", "password"])
def test_what_stops_it_starting_gets_one_line(fault):
    with Server(tcp=True, password="right") as server, socket.create_server(("127.0.0.1", 0)) as taken:
        url = server.url.replace("right", "wrong") if fault == "password" else server.url
        port = taken.getsockname()[1] if fault == "port" else 0
        environment = {**os.environ, "PITASKS_DASH_TOKEN": "short" * (fault == "token")}
        done = pitasks("dash", "--url", url, "--port", port, env=environment)
    assert done.returncode and not done.stdout
    [line] = done.stderr.splitlines()
    assert fault in line.lower()


def test_without_its_extra_it_says_what_to_install(server):
    program = "import sys; sys.modules['uvicorn'] = None; from pitasks.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-P", "-c", program, "dash"], capture_output=True, text=True, check=False)
    [line] = done.stderr.splitlines()
    assert done.returncode == 125 and "needs uvicorn" in line and "[dash]" in line
