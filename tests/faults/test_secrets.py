"""A secret reaches its task, and is in no file of Redis's and in no log."""

import shlex
import sys

import msgspec
import pytest

import pitasks
from pitasks.broker import sealing
from pitasks.broker.address import Address
from pitasks.broker.connection import Broker
from pitasks.records.errors import Refused
from pitasks.tasks import launch
from tests.faults.helpers import machine
from tests.parts import Server, Worker, until

SECRET = "tangerine-0451"
ENV = {"env": {"TOKEN": SECRET}}
# It names the secret neither in its command nor in its output.
CHECK = f'[ "$(printf %s "$TOKEN" | tr a-z A-Z)" = {SECRET.upper()} ]'


def holders(*folders):
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    assert any(CHECK.encode() in path.read_bytes() for path in files), "Redis has written no launch to its files"
    return [path for path in files if SECRET.encode() in path.read_bytes()]


def test_with_one_password_every_kind_of_launch_is_sealed_with_no_further_step(
    home, tmp_path, shell_agent, monkeypatch
):
    with Server("--appendonly", "yes", "--appendfsync", "always", password="hunter2") as server:
        monkeypatch.setenv("PITASKS_URL", server.url)
        with Worker(server.url), Worker(server.url, env=machine("far", home)) as far, pitasks.Session() as session:
            again = f"{CHECK} && test -e {tmp_path}/tried || {{ touch {tmp_path}/tried; false; }}"
            nested = f"pitasks.Session().run({CHECK!r}, on='far', env=dict(TOKEN=os.environ['TOKEN']))"
            nested = f"import os, pitasks; {nested}.wait().check()"
            launched = [
                session.run(CHECK, **ENV),
                session.run(again, on="far", retries=1, **ENV),
                session.map(CHECK + " && echo {}", ["a", "b"], on="far", **ENV),
                session.agent(shell_agent, CHECK, on="far", **ENV),
                session.agent(shell_agent, shlex.join([sys.executable, "-c", nested]), **ENV),  # through a door
            ]
            session.schedules.add(f"{CHECK} && touch {tmp_path}/fired", every="10s", on="far", **ENV)
            for task in launched:
                task.wait(timeout=60).check()
            until((tmp_path / "fired").exists, "the schedule")
            assert SECRET not in far.log
        assert holders(server.folder, home) == []


def test_on_the_private_broker_it_is_sealed_too(home):
    with pitasks.Session() as session:
        for on in ("here", "default"):
            session.run(CHECK, on=on, **ENV).wait(timeout=30).check()
    assert holders(home) == []


def test_with_no_password_a_fleet_needs_one_setting_and_a_worker_that_lacks_it_says_so(
    server, start_worker, client, home, monkeypatch
):
    start_worker(env={"PITASKS_HOME": str(home / "second")})
    start_worker(env=machine("far", home) | {"PITASKS_FLEET_KEY": "open sesame"})
    assert client.run(CHECK, **ENV).wait(timeout=30).ok, "this machine needs none, whatever its worker's state folder"
    monkeypatch.setenv("PITASKS_FLEET_KEY", "open barley")
    refused = client.run("echo ran", on="far", **ENV).wait(timeout=30)
    assert (refused.state, refused.output) == ("failed", "")
    assert "the worker on far lacks" in refused.error and "`fleet_key`" in refused.error
    monkeypatch.setenv("PITASKS_FLEET_KEY", "open sesame")
    assert client.run(CHECK, on="far", **ENV).wait(timeout=30).ok
    assert not any("sesame" in client.run("env", on=on).wait(timeout=30).output for on in ("here", "far"))


def test_values_that_an_older_pitasks_stored_unsealed_still_run(session):
    draft = launch.draft(CHECK, ENV)
    assert draft.env == {b"TOKEN": SECRET.encode()}
    record, _ = launch.submit(session.broker, session.caller, session.profile, draft)
    assert session.task(record.id).wait(timeout=30).ok


def test_an_added_machine_opens_only_what_is_for_its_queues(home, monkeypatch):
    private, link = Broker(Address("unix:///nowhere")), Broker(Address("link:///nowhere"))
    sealed = {queue: sealing.seal(private, queue, b"plum") for queue in ("big", "other", "default")}
    keys = sealing.keys_for(["big"])
    monkeypatch.setenv("PITASKS_HOME", str(home / "big"))
    sealing.keep_given_keys(keys)
    assert sealing.unseal(link, sealed["big"]) == b"plum"
    relabelled = msgspec.msgpack.encode(["big", *msgspec.msgpack.decode(sealed["other"])[1:]])
    for other in (sealed["other"], sealed["default"], relabelled, sealed["big"][:-1] + bytes([sealed["big"][-1] ^ 1])):
        with pytest.raises(Refused, match="machine add"):
            sealing.unseal(link, other)


def test_a_password_is_stretched_once_on_each_machine(home, monkeypatch):
    broker = Broker(Address("redis://:hunter2@nowhere"))
    first = sealing.seal(broker, "far", b"plum")
    sealing._stretched.cache_clear()
    monkeypatch.setattr("nacl.pwhash.argon2id.kdf", None)
    assert sealing.unseal(broker, first) == b"plum" and sealing.seal(broker, "far", b"plum") != first
    assert {path.stat().st_mode & 0o777 for path in (home / "keys").iterdir()} == {0o600}
