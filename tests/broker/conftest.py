import shutil
import threading

import fakeredis
import pytest

from pitasks.broker.connection import connect
from tests.parts import Server


@pytest.fixture(params=["fakeredis", "redis", "valkey"])
def store(request, monkeypatch):
    """A broker on each kind of server, with no worker. PITASKS_URL names it."""
    if request.param == "fakeredis":
        with fakeredis.TcpFakeServer(("127.0.0.1", 0)) as fake:
            fake.daemon_threads = True
            threading.Thread(target=fake.serve_forever, args=[0.01], daemon=True).start()
            url = f"redis://127.0.0.1:{fake.server_address[1]}"
            monkeypatch.setenv("PITASKS_URL", url)
            yield connect()
            fake.shutdown()
        return
    program = shutil.which("redis-server") if request.param == "redis" else None
    if request.param == "redis" and not program:
        pytest.skip("redis-server is not on PATH")
    with Server(program=program) as server:
        monkeypatch.setenv("PITASKS_URL", server.url)
        yield connect()
