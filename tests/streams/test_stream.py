"""The stream by itself: its rules over a lossy path, and two ends on a real server."""

import contextlib
import os
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import pitasks
from pitasks.broker.address import Address
from pitasks.broker.streams import Stream, StreamBroken, StreamRefused, WorkerAway, open_stream
from pitasks.broker.streams.ledger import PIECE_BYTES, WINDOW_BYTES, Kind, Ledger, Piece
from pitasks.records import limits
from pitasks.records.errors import Refused
from tests.faults.helpers import machine
from tests.faults.proxy import Proxy
from tests.parts import BIN, Server, Worker, until


def ledgers():
    return [Ledger(speaks_first=first) for first in (True, False)]


@pytest.mark.parametrize("seed", range(20))
def test_pieces_arrive_once_and_in_order_whatever_is_lost_repeated_or_late(seed):
    chance, ends = random.Random(seed), ledgers()
    sent = [[b"%d" % n * chance.choice([1, 50_000]) for n in range(150)] for _ in ends]
    unsent, got, under_way = [list(one) for one in sent], [[], []], [[], []]
    for _ in range(100_000):
        side = chance.randrange(2)
        end, inbound = ends[side], under_way[side]
        match chance.choice(["add", "send", "send", "hear", "hear", "take", "beat"]):
            case "add" if unsent[side] and end.has_room:
                end.add(Piece(Kind.DATA, unsent[side].pop(0)))
            case "send" if end.has_frames:
                under_way[1 - side] += [b"".join(end.next_frame())] * chance.choice([0, 2, *[1] * 18])
            case "hear" if inbound:
                end.hear(inbound.pop(0 if chance.random() < 0.95 else -1))
            case "take" if end.inbox:
                got[1 - side].append(end.take().data)
            case "beat" if chance.random() < 0.1:
                end.report()
        if len(got[0]) == len(got[1]) == 150:
            break
    assert got == sent


def test_a_peer_that_ignores_the_window_or_talks_nonsense_is_refused():
    sender, receiver = ledgers()
    with pytest.raises(ValueError, match="not well formed"):
        receiver.hear(b"hello")
    with pytest.raises(ValueError, match="more than it was allowed"):
        for _ in range(2 * WINDOW_BYTES // PIECE_BYTES):
            sender.add(Piece(Kind.DATA, bytes(PIECE_BYTES)))
            receiver.hear(b"".join(sender.next_frame()))


def test_of_two_workers_that_answer_the_second_steps_back():
    (first, client), (second, _) = ledgers(), ledgers()
    assert client.hear(first.header(Kind.STATUS))
    assert not client.hear(second.header(Kind.STATUS))
    assert not second.hear(client.header(Kind.STATUS))
    assert second.is_peer_gone


def end_of(url, side):
    return contextlib.closing(Stream(Address(url), f"pitasks:stream:test:{side}", speaks_first=bool(side), peer="it"))


def test_a_transfer_is_exact_through_cuts_and_a_restart_and_reaches_no_file(server):
    data = b"a marker for the disk" + os.urandom(24 * limits.MIB)
    with (
        Proxy(server) as proxy,
        end_of(proxy.url, 0) as near,
        end_of(server.url, 1) as far,
        ThreadPoolExecutor() as pool,
    ):
        pool.submit(lambda: (near.write(data), near.finish()))
        pool.submit(lambda: ([far.send(piece) for piece in far], far.finish()))
        back = bytearray()
        for number, piece in enumerate(near):
            back += piece
            if number in (5, 60):
                proxy.cut()
                threading.Timer(0.1, proxy.heal).start()
            elif number == 30:
                server.kill()
                server.start()
    assert back == data
    assert server.call("DBSIZE") == 0
    assert sum(path.stat().st_size for path in server.folder.rglob("*.aof")) < 1000


def test_a_sender_waits_for_its_reader_and_an_error_comes_after_the_data(server):
    with end_of(server.url, 0) as reader, end_of(server.url, 1) as writer, ThreadPoolExecutor() as pool:
        sent = []
        sending = pool.submit(lambda: [sent.append(writer.send(bytes(PIECE_BYTES))) for _ in range(40)])
        until(lambda: len(sent) == WINDOW_BYTES // PIECE_BYTES)
        time.sleep(0.2)
        assert len(sent) == WINDOW_BYTES // PIECE_BYTES
        sending.add_done_callback(lambda _: writer.finish(Refused("no more", "try later")))
        assert all(reader.receive() == bytes(PIECE_BYTES) for _ in range(40))
        with pytest.raises(StreamRefused, match="no more; try later"):
            reader.receive()
        reader.close()
        with pytest.raises(StreamBroken, match="it has left"):
            writer.receive()


def test_a_peer_behind_a_tunnels_unix_socket_is_waited_for(server, link, monkeypatch):
    monkeypatch.setattr("pitasks.broker.streams.stream._UNSUBSCRIBED_SECONDS", 0.1)
    with end_of(server.url, 0) as near, end_of(link.url, 1) as far:
        assert near.is_answered(30)
        link.cut()
        far.send(b"kiwi")
        with pytest.raises(TimeoutError):
            near.receive(2.5)
        link.heal()
        assert near.receive(30) == b"kiwi"


PEER = """
import sys, time
from pitasks.broker.address import Address
from pitasks.broker.streams import Stream
Stream(Address(sys.argv[1]), "pitasks:stream:test:1", speaks_first=True, peer="it").send(b"here")
time.sleep(60)
"""


def test_a_tasks_stdin_outlasts_any_outage_of_its_worker(server, home, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("from pitasks.records import limits\nlimits.STREAM_PATIENCE_SECONDS = 2")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    half, copy = os.urandom(2**20), tmp_path / "copy"
    command = [BIN / "pitasks", "run", "--wait", "--stdin", "--on", "far", "--cwd", "/", f"cat > {copy}"]
    with (
        Proxy(server) as link,
        Worker(link.url, env=machine("far", home), broker=server.broker),
        subprocess.Popen(command, stdin=subprocess.PIPE) as launcher,
    ):
        launcher.stdin.write(half)
        until(lambda: copy.exists() and copy.stat().st_size == len(half))
        link.cut()
        time.sleep(4)  # Twice the patience.
        link.heal()
        launcher.communicate(half, timeout=60)
    assert (launcher.returncode, copy.read_bytes() == half * 2) == (0, True)


@pytest.mark.parametrize("tcp", [False, True], ids=["beside the broker", "over a network"])
def test_a_peer_that_has_vanished_is_noticed(tcp, monkeypatch):
    monkeypatch.setattr(limits, "STREAM_PATIENCE_SECONDS", 1.5)
    monkeypatch.setattr("pitasks.broker.streams.stream._UNSUBSCRIBED_SECONDS", 0.1)
    with Server(tcp=tcp) as server, subprocess.Popen([sys.executable, "-c", PEER, server.url]) as peer:
        try:
            url = f"unix://{server.folder}/socket"
            with end_of(url, 0) as stream:
                stream._heard_at += 30  # The peer may take long to start.
                assert stream.receive() == b"here"
                if not tcp:
                    peer.send_signal(signal.SIGSTOP)
                    with pytest.raises(TimeoutError):
                        stream.receive(2.5)
                peer.kill()
                with pytest.raises(StreamBroken, match="out of touch" if tcp else "it has gone"):
                    stream.receive()
        finally:
            peer.kill()


def test_a_service_is_found_on_whichever_worker_now_serves_the_machine(start_worker, home):
    first = start_worker(env=machine("far", home))
    with pitasks.Session() as session:
        task = session.run("true", on="far", cwd="/")
        task.wait()
        with (
            pytest.raises(StreamRefused, match="does not serve 'tea'"),
            open_stream(session.broker, task.id, "tea") as it,
        ):
            it.receive()
        first.process.terminate()
        first.process.wait()
        with pytest.raises(WorkerAway, match="the worker on far"):
            open_stream(session.broker, task.id, "forward", 1)
        start_worker(env=machine("far", home))
        with pytest.raises(StreamRefused, match="has ended"), open_stream(session.broker, task.id, "forward", 1) as it:
            it.receive()
