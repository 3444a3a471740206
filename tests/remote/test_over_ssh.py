"""A newcomer's second machine, whole: a real sshd, an ordinary user, another network, and a real install by pip."""

import hashlib
import json
import os
import shutil
import stat
import subprocess
import sys
import time
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import pitasks as package
from pitasks.remote import installing
from tests.ordinary_user import needs_root
from tests.parts import BIN, pitasks, until
from tests.remote.parts import machine_with, ssh_connection, wheel_folder

pytestmark = [pytest.mark.slow, needs_root, pytest.mark.timeout(600)]
# Far longer than a lease, and than ssh's patience.
CUT_SECONDS = 120


@pytest.fixture(scope="module")
def wheels():
    with wheel_folder("pytest", "six") as folder:
        yield folder


@pytest.fixture
def big(wheels, monkeypatch, tmp_path):
    """Added, as seen from a project that has a dependency and an uncommitted test."""
    with machine_with(wheels, network=True) as sshd:
        (project := tmp_path / "project").mkdir()
        monkeypatch.chdir(project)
        (project / ".gitignore").write_text(".venv\n")
        subprocess.run("git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm a", shell=True)
        (project / "test_it.py").write_text("import os, six\ndef test_host(): assert os.uname().nodename == 'big'\n")
        added = pitasks("machine", "add", "big", "gpu", timeout=300)
        assert added.stdout.startswith("big is ready"), added.stderr
        yield sshd


def state():
    [listed] = json.loads(pitasks("machine", "list", "--json").stdout)
    return listed["state"]


def where():
    return pitasks("run", "--wait", "--on", "big", "--cwd", "~", "--", "hostname", timeout=100).stdout


def test_from_nothing_to_a_test_run_and_back_to_nothing(big, wheels, home, tmp_path, monkeypatch):
    venv.create(".venv", symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", ".venv/bin/python", "install", "-qq", "--no-index", "--no-compile"]
    subprocess.run([*pip, "--find-links", wheels, "pytest", "six"], check=True)
    done = pitasks("run", "--wait", "--on", "big", "--workspace", "--", "pytest", timeout=300)
    assert (done.returncode, "1 passed" in done.stdout) == (0, True), done.stdout + done.stderr
    secret = pitasks("run", "--wait", "--on", "gpu", "--cwd", "/", "--env", "KEY=dummy-kiwi", "--", "echo $KEY | rev")
    assert secret.stdout == "iwik-ymmud\n", secret.stderr
    url = pitasks("run", "--wait", "--on", "big", "--cwd", "/", "--", "echo $PITASKS_URL $SSH_AUTH_SOCK").stdout
    assert big.run(f"stat -c %a {url.removeprefix('link://').strip()}") == "600\n"
    for socket in (one for one in home.glob("links/*") if one.is_socket()):
        assert stat.S_IMODE(socket.stat().st_mode) == 0o600

    with package.Session() as session:
        task = session.run("echo up; sleep 600", on="big", cwd="/")
        until(task.logs)
        big.power_off()
        big.start()
        assert (task.wait(100).state, where()) == ("lost", "big\n")
    assert pitasks("down").returncode == 0
    assert where() == "big\n"

    assert pitasks("workers", "drain", "big", "--wait").returncode == 0
    assert state() == "drained" and "was drained" in pitasks("run", "--on", "big", "--cwd", "/", "true").stderr
    assert pitasks("machine", "add", "big").returncode == 0
    assert pitasks("wait").returncode == 0

    # An upgrade here, with a task running there.
    task = pitasks("run", "--on", "big", "--cwd", "/", "--stdin", "--", "head -1").stdout.strip()
    until(lambda: "running" in pitasks("show", task).stdout)
    newer = shutil.copytree(Path(package.__file__).parent, tmp_path / "site" / "pitasks")
    shutil.copy(Path(installing.__file__).resolve().parents[1] / "pyproject.toml", newer)
    for path, line in (("records/version.py", 'VERSION = "9.9"'), ("broker/lua/finish.lua", "-- Changed.")):
        (newer / path).write_text(f"{(newer / path).read_text()}{line}\n")
    monkeypatch.setenv("PYTHONPATH", str(newer.parent))
    versions = lambda: {  # noqa: E731
        (one["version"] == "9.9", one["draining"])
        for one in json.loads(pitasks("workers", "--json").stdout)
        if one["host"] == "big"
    }
    until(lambda: versions() == {(True, False), (False, True)}, "a new worker there", timeout=100)
    pitasks("input", task, "plum")
    assert "plum" in pitasks("wait", task).stdout
    until(lambda: len(list(big.home.glob(".local/share/pitasks/*/builds/*"))) == 1, "the old build to go")

    pitasks("run", "--on", "big", "--cwd", "/", "sleep 600")
    assert "1 unfinished task" in pitasks("machine", "remove", "big").stderr
    assert pitasks("machine", "remove", "big", "--force").stdout == "Removed big.\n"
    assert list(big.home.glob(".local/share/pitasks/*")) == []
    until(lambda: not any("pitasks." in " ".join(one.cmdline()) for one in big.processes()), "its processes to end")
    stored = b"".join(path.read_bytes() for path in home.glob("broker/appendonlydir/*"))
    assert b"echo $KEY" in stored and b"dummy-kiwi" not in stored


def kill_ssh(big):
    ssh_connection().kill()
    (big.home / "cut").touch()


def pull_the_cable(big):
    big.unplug()
    (big.home / "cut").touch()
    time.sleep(CUT_SECONDS)
    assert state() == "disconnected"
    big.plug_in()


@pytest.mark.parametrize("fault", [kill_ssh, pull_the_cable])
def test_a_long_task_a_short_one_and_a_transfer_each_end_with_their_true_result_once(big, tmp_path, fault):
    data, piped = os.urandom(24 * 2**20), tmp_path / "piped"
    piping = [BIN / "pitasks", "run", "--wait", "--stdin", "--on", "big", "--cwd", "/", "--", "cat"]
    with package.Session() as session, piped.open("wb") as out, ThreadPoolExecutor() as beside:
        start = "echo ran >> runs; echo up; until test -e {}; do sleep 0.1; done; "
        long = session.run(start.format("back") + "exit 3", on="big", cwd="~")
        short = session.run(start.format("cut") + "echo end", on="big", cwd="~")
        transfer = subprocess.Popen(piping, stdin=subprocess.PIPE, stdout=out)
        try:
            transfer.stdin.write(data[: len(data) // 2])
            until(lambda: long.logs() and short.logs() and piped.stat().st_size > 2**20)
            beside.submit(transfer.communicate, data[len(data) // 2 :])
            fault(big)
            assert transfer.wait(60) == 0
        finally:
            transfer.kill()
        assert hashlib.sha256(piped.read_bytes()).digest() == hashlib.sha256(data).digest()
        (big.home / "back").touch()
        results = []
        while message := next(session.messages(60 if len(results) < 2 else 1), None):
            message.ack()
            results += [message.result] if message.result else []
        seen = sorted((one.exit_code, one.id, one.output) for one in results)
        assert seen == [(0, short.id, "up\nend\n"), (3, long.id, "up\n")]
        assert (big.home / "runs").read_text() == "ran\nran\n"
        assert short.result().ended_at - short.result().started_at < CUT_SECONDS * 1000 / 2
