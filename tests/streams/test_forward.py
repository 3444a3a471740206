"""A task's server, at a loopback port here."""

import os
import socket
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.sync.client import connect

from pitasks.records.errors import BadInput, Refused
from tests.cli.commands import ok, one_line_error, started
from tests.parts import BIN, free_port, pitasks, until

ECHO = """
import sys
from websockets.sync.server import serve
with serve(lambda client: [client.send(one) for one in client], "localhost", int(sys.argv[1]), max_size=None) as server:
    print("up")
    server.serve_forever()
"""
ASKS = """
import sys, pitasks, pitasks.broker.streams
session = pitasks.Session(join=True)
pitasks.broker.streams.open_stream(session.broker, session.run("sleep 9").id, "forward", int(sys.argv[1]))
"""


def is_free(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def test_a_websocket_lives_through_a_cut_and_forward_ends_with_its_task(far, link, joined):
    port, closed = free_port(), free_port()
    task = joined.run([sys.executable, "-c", ECHO, str(port)], on="far", ready="up")
    task.wait_ready(30)
    with started("forward", task.id, f"{port}:0", f"{closed}:0") as process:
        address, nowhere = process.stdout.readline().strip(), process.stdout.readline().strip()
        with connect(f"ws://{address}", max_size=None, proxy=None) as client:
            for message in ("kiwi", os.urandom(6_000_000)):
                link.cut()
                client.send("sent meanwhile")
                time.sleep(0.1)
                link.heal()
                client.send(message)
                assert (client.recv(30), client.recv(30)) == ("sent meanwhile", message)
        with socket.create_connection(nowhere.split(":")) as refused, pytest.raises(ConnectionResetError):
            refused.recv(1)
        assert f"nothing answers at port {closed} on far" in process.stderr.readline()
        task.kill()
        assert process.wait(30) == 0
    assert "has ended" in one_line_error(pitasks("forward", task.id, port), 125)


def test_a_launch_forwards_until_its_task_ends(far, joined, tmp_path):
    (tmp_path / "page").write_bytes(page := os.urandom(3_000_000))
    port, local = free_port(), free_port()
    server = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", "--directory", tmp_path, port]
    ok("run", "--wait", "--on", "far", "--ready", "Serving", "--forward", f"{port}:{local}", "--", *server)
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    with ThreadPoolExecutor() as pool:
        assert all(pool.map(lambda _: fetch(f"http://127.0.0.1:{local}/page").read() == page, range(12)))
    task = joined.task(joined.tasks()[0].id)
    with task.forward(port, 0) as forward:
        assert fetch(f"http://127.0.0.1:{forward.port}/page").read() == page
    assert is_free(forward.port)
    with pytest.raises(BadInput, match=f"can't listen on port {local} here: Address already in use"):
        joined.run("true", on="far", forward=local)
    assert len(joined.tasks()) == 1
    task.kill()
    until(lambda: is_free(local))


def test_on_this_machine_the_task_keeps_its_port_and_a_sandbox_reaches_none(worker, joined, tmp_path):
    port = free_port()
    for queue in ("here", "default"):
        binds = f"import socket; socket.create_server(('127.0.0.1', {port}))"
        assert joined.run([sys.executable, "-c", binds], on=queue, forward=port).wait(30).ok
    for typed in ("0", "http", "70000", "1:2:3"):
        with pytest.raises(BadInput, match="bad port"):
            joined.run("true", forward=typed)
    with pytest.raises(Refused, match="no network"):
        joined.run("true", forward=port, network=False)
    result = joined.run([BIN / "python", "-c", ASKS, str(port)], sandbox="read-only", network=False, cwd=tmp_path).wait(
        30
    )
    assert "Refused: a confined task can only" in result.output
