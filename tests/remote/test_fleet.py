"""Running a fleet: draining by name, an upgrade under a running worker, and the service for after a reboot."""

import json
import os
import plistlib
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import pitasks as package
from pitasks.broker import fleet
from pitasks.broker.connection import connect
from pitasks.machine import user_service
from pitasks.workers import at_boot
from tests.faults.helpers import needs
from tests.parts import is_gone, pids_from, pitasks, until


def test_a_worker_is_drained_by_its_hosts_name_from_another_machine(start_worker):
    big = start_worker(env={"PITASKS_MACHINE": "big"})
    with package.Session() as session:
        task, server = session.run("cat", on="big", stdin=True), session.run("sleep 600", on="big", persistent=True)
        until(lambda: task.result().started_at and server.result().started_at)
        unknown = pitasks("workers", "drain", "bag")
        assert (unknown.returncode, "no worker or host is called 'bag'" in unknown.stderr) == (2, True)
        assert pitasks("workers", "drain", "big").stdout == f"{big.name} is draining, with 2 tasks running.\n"
        late = session.run("true", on="big")
        task.close_input()
        assert (task.wait(30).state, server.wait(30).state, big.process.wait(30)) == ("completed", "cancelled", 0)
        assert late.result().state == "queued"


@pytest.fixture
def reinstall(tmp_path, monkeypatch):
    """Workers and commands run from a copy of the package, and this writes a newer version over it."""
    copy = shutil.copytree(Path(package.__file__).parent, tmp_path / "site" / "pitasks")
    monkeypatch.setenv("PYTHONPATH", str(copy.parent))
    version = copy / "records" / "version.py"
    return lambda: version.write_text(version.read_text() + 'VERSION = "9.9"\n')


def replaced_while_it_finishes(session, reinstall):
    task, server = session.run("cat", stdin=True), session.run("echo $$; exec sleep 600", persistent=True)
    [pid], [old] = pids_from(server, 1), fleet.list_workers(session.broker)
    reinstall()
    both = lambda: {(one.version, one.draining) for one in fleet.list_workers(session.broker, starts_nothing=True)}  # noqa: E731
    until(lambda: both() == {(old.version, True), ("9.9", False)}, "a successor")
    return task, server, pid, old


def test_an_upgrade_replaces_a_worker_and_its_service_manager_can_still_stop_both(reinstall, start_worker):
    worker = start_worker("gpu", prefix=["env"])
    with package.Session() as session:
        task, server, pid, old = replaced_while_it_finishes(session, reinstall)
        assert session.run("true", on="gpu").wait(30).ok
        task.close_input()
        assert task.wait(30).ok and not is_gone(pid)
        server.kill()
        until(lambda: is_gone(old.pid), "the old worker to leave")
        assert session.run("true").wait(30).ok and worker.process.poll() is None
        worker.process.terminate()
        assert (worker.process.wait(30), fleet.list_workers(session.broker)) == (0, [])


@pytest.mark.slow
def test_an_upgrade_replaces_the_private_worker_with_no_command(reinstall, home):
    assert pitasks("workers").returncode == 0
    with package.Session(url=connect().address.url) as session:
        task, _, pid, _ = replaced_while_it_finishes(session, reinstall)
        task.close_input()
        assert task.wait(30).ok and not is_gone(pid)


@pytest.fixture
def asked(tmp_path, monkeypatch):
    """What systemctl and the like were asked. They are stand-ins, since the real ones would change this account."""
    (tmp_path / "bin").mkdir()
    for name in ("systemctl", "loginctl", "launchctl"):
        script = f'#!/bin/sh\necho {name} "$@" >> "{tmp_path}/asked"\ntest "$1" != print\n'
        (tmp_path / "bin" / name).write_text(script)
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f'{tmp_path}/bin:{os.environ["PATH"]}:/an "odd" 100%')
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    return lambda: (tmp_path / "asked").read_text().splitlines()


@needs("systemd-analyze", "--version")
@pytest.mark.parametrize("url", [None, "redis://broker"])
def test_systemd_accepts_the_service_and_it_can_be_removed(asked, home, url):
    (home / "config.toml").write_text(f'url = "{url}"' if url else "")
    [unit] = map(Path, json.loads(pitasks("install", "service", "--json").stdout)["changed"])
    verdict = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (verdict.returncode, verdict.stderr) == (0, "")
    assert ("workers.main" in unit.read_text()) == bool(url)
    assert asked()[1:] == [f"systemctl --user enable --now {unit.name}", "loginctl --no-ask-password enable-linger"]
    assert pitasks("install", "service", "--remove").stdout == f"Removed {unit}\n"
    assert not unit.exists() and "disable" in asked()[-1]
    refused = pitasks("install", "service", env={**os.environ, "PITASKS_URL": "redis://other"})
    assert (refused.returncode, "config.toml" in refused.stderr, unit.exists()) == (2, True, False)


@pytest.mark.slow
def test_what_launchd_is_given_runs_a_schedule_with_no_command(asked, tmp_path, monkeypatch):
    fired = tmp_path / "fired"
    assert pitasks("cron", "add", "--every", "10s", "--", "touch", fired, cwd=tmp_path).returncode == 0
    assert pitasks("down", "--force").returncode == 0
    fired.unlink(missing_ok=True)
    with monkeypatch.context() as on_a_mac:
        on_a_mac.setattr(sys, "platform", "darwin")
        path, _ = user_service.install(at_boot.service())
    assert asked()[-1] == f"launchctl bootstrap gui/{os.getuid()} {path}"
    job = plistlib.loads(path.read_bytes())
    subprocess.run(job["ProgramArguments"], env=job["EnvironmentVariables"], cwd="/", check=True)
    until(fired.exists, "the schedule to fire")
