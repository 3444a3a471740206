"""Writes a store in today's format to `formats/`: `python -m tests.broker.freeze`. A released one never changes.

Each key is kept as Redis's own DUMP of it, from the oldest supported server, which must be on PATH.
"""

import base64
import json
import os
import shutil
import tempfile
from pathlib import Path

import pitasks
from pitasks.records.version import FORMAT
from tests.parts import Server, Worker, until

FOLDER = Path(__file__).with_name("formats")
SESSION = FLEET_KEY = "frozen"


def fill(session):
    """One of each thing that is stored. `test_formats.py` finds them by name."""
    session.run("echo placed", name="placed", key="once").wait()
    session.run("seq 3000; exit 3", name="long").wait()
    owed = session.run("echo owed", name="owed", tool_call_id="call-1")
    until(lambda: owed.result().outcome)
    queued = session.run("echo $FRUIT; cat", name="queued", on="later", env={"FRUIT": "kiwi"}, stdin=True)
    queued.input("typed\n")
    queued.close_input()
    session.run("echo blocked", name="blocked", on="later", after=queued)
    session.schedules.add("echo tick", name="tick", every="10s", on="later", notify=False)
    with pitasks.Session("sender") as sender:
        sender.send(SESSION, "hello")


def thaw(server, number):
    for key, dump in json.loads((FOLDER / f"{number}.json").read_text()).items():
        server.call("RESTORE", key, 0, base64.b64decode(dump))


def main():
    with tempfile.TemporaryDirectory() as home, Server(program=shutil.which("redis-server")) as server:
        os.environ.update(
            PITASKS_HOME=home, PITASKS_URL=server.url, PITASKS_MACHINE="frozen", PITASKS_FLEET_KEY=FLEET_KEY
        )
        os.chdir("/")
        with Worker(server.url) as worker:
            fill(pitasks.Session(SESSION, join=True))
            worker.process.terminate()
            worker.process.wait()
        dumps = {key.decode(): base64.b64encode(server.call("DUMP", key)).decode() for key in server.call("KEYS", "*")}
    (FOLDER / f"{FORMAT}.json").write_text(json.dumps(dumps, indent=0, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
