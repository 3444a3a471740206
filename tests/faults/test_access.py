"""TLS and ACL users, on the Redis that is installed, and what the deployment page tells people to type."""

import os
import re
import shutil
import subprocess

import pytest
import yaml

import pitasks
from pitasks.broker.address import Address
from pitasks.broker.connection import Broker
from pitasks.records.errors import BrokerDown, BrokerError
from tests import parts
from tests.faults.helpers import ROOT, machine, needs, refusal
from tests.parts import BIN, Server, Worker, free_port, until

REDIS = shutil.which("redis-server")
RULES = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]["redis"]["environment"]["RULES"].split()
# AUTH needs no right. Only the private broker is paused or shut down. CONFIG GET is asked only with no password.
NOT_NEEDED = {"auth", "client|pause", "client|unpause", "shutdown", "config|get"}
SENT_BY_RQ = {"expire"}


def documented(language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs/guides/deployment.md").read_text(), re.DOTALL)[1]


def test_the_docs_and_compose_give_the_same_rules():
    assert documented("acl").split() == RULES


def test_the_rules_allow_the_commands_that_the_source_sends_and_no_others(server):
    known = {name.decode() for name in server.call("COMMAND", "LIST")}
    sent = set()
    for path in [*(ROOT / "broker").rglob("*.py"), *(ROOT / "broker").rglob("*.lua")]:
        if path.name == "wire.py":  # Its words in capitals are Redis's errors.
            continue
        for name, second in re.findall(r"""["']([A-Z]+)["'](?:, ["']([A-Z]+)["'])?""", path.read_text()):
            sent.add(f"{name}|{second}".lower() if f"{name}|{second}".lower() in known else name.lower())
    allowed = {rule[1:] for rule in RULES if rule.startswith("+")}
    assert allowed == (sent & known | SENT_BY_RQ) - NOT_NEEDED, "match them in compose.yaml and the deployment guide"


@pytest.mark.parametrize("program", [None, REDIS], ids=["valkey", "redis"])
def test_everything_works_under_those_rules_and_nothing_is_denied(program, home, tmp_path, job, monkeypatch):
    with Server(program=program, password="admin", tcp=True) as server:
        server.call("ACL", "SETUSER", "pitasks", "on", ">p@ss/word", *RULES)
        url = f"redis://pitasks:p%40ss%2Fword@127.0.0.1:{server.port}/2"
        monkeypatch.setenv("PITASKS_URL", url)
        with Worker(url) as own, Worker(url, env=machine("far", home)) as far:
            use_every_feature(tmp_path)
            lost = job.launch(pitasks.Session(join=True), on="far")
            far.loop.kill()
            assert lost.wait(timeout=30).state == "lost"
            for verb in ("workers", "sessions", "relay"):
                assert parts.pitasks(verb).returncode == 0
            own.process.terminate()
            assert own.process.wait(30) == 0
        assert server.call("ACL", "LOG") == []
        for command in (("GET", "theirs"), ("LPOP", "rq:queue:default"), ("FLUSHALL",), ("CONFIG", "GET", "dir")):
            with pytest.raises(BrokerError, match="denies this user"):
                Broker(Address(url)).call(*command)


def use_every_feature(folder):
    subprocess.run(["git", "init", "--quiet", folder / "repo"], check=True)
    (folder / "repo/file").write_text("kiwi\n")
    with pitasks.Session() as session, pitasks.Session(name="peer") as peer:
        on_terminal = session.run("echo kiwi; sleep 600", tty=True, notify=False)
        until(lambda: on_terminal.screen() == "kiwi")
        on_terminal.kill()
        on_terminal.wait(30)
        schedule = session.schedules.add("true", every="1h")
        server = session.run("echo up; cat", ready="up", stdin=True, key="once")
        flood = session.run("head -c 3M /dev/zero | tr '\\0' x; exit 1", after=server, on="far")
        copy = session.run("cat file; echo new > file", cwd=folder / "repo", workspace=True, on="far")
        assert [result.state for result in session.wait([flood, copy], timeout=60)] == ["failed", "completed"]
        assert b"+new" in copy.patch() and len(flood.logs()) > 1e6
        server.input("line\n")
        until(lambda: "line" in session.task(server.id[:9]).logs())
        server.kill()
        assert server.wait(timeout=30).state == "killed"
        mail = session.send("peer", "hello")
        next(peer.messages(timeout=30)).ack()
        assert mail.wait(30) == "placed"
        session.schedules.remove(schedule.id)


def test_a_user_who_lacks_a_right_is_told_so(server):
    server.call("ACL", "SETUSER", "narrow", "on", ">pw", *RULES, "-eval")
    assert "denies this user" in refusal(server.url.replace("://", "://narrow:pw@"))


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    for name in ("server", "client"):
        command = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name}"
        command += f" -addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.crt"
        subprocess.run(command.split(), cwd=folder, capture_output=True, check=True)
    return folder


@pytest.fixture
def tls_server(certificates):
    if not REDIS or b"tls-cert-file" not in open(REDIS, "rb").read() or not shutil.which("openssl"):  # noqa: SIM115
        pytest.skip("needs openssl, and a redis-server that was built with TLS")
    port = free_port()
    settings = ["--tls-port", port, "--tls-auth-clients", "no", "--tls-ca-cert-file", certificates / "client.crt"]
    settings += ["--tls-cert-file", certificates / "server.crt", "--tls-key-file", certificates / "server.key"]
    with Server(*settings, "--appendonly", "yes", "--appendfsync", "no", program=REDIS, password="pw") as server:
        server.bare_url = f"rediss://:pw@127.0.0.1:{port}"
        server.tls_url = f"{server.bare_url}?ssl_ca_certs={certificates}/server.crt"
        yield server


def test_tasks_run_over_tls_and_through_a_restart(tls_server, job, home):
    with Worker(tls_server.tls_url, env=machine("far", home)):
        client = pitasks.Session("tls", tls_server.tls_url, join=True)
        assert len(client.run("seq 100000", on="far").wait(timeout=30).output) > 4000
        task = job.launch(client, on="far")
        tls_server.kill()
        job.release()
        tls_server.start()
        assert task.wait(timeout=30).output == "started\nended\n"
        assert client.run("true", on="far").notice is None
        piped = ("run", "--url", tls_server.tls_url, "--wait", "--stdin", "--on", "far", "--", "cat")
        assert len(parts.pitasks(*piped, input="kiwi\n" * 2_000_000).stdout) == 10_000_000


def test_a_worker_outlives_the_replacing_of_its_tls_files(tls_server, certificates, job, tmp_path):
    authority = shutil.copy(certificates / "server.crt", tmp_path)
    with Worker(f"{tls_server.bare_url}?ssl_ca_certs={authority}") as worker:
        task = job.launch(pitasks.Session("tls", tls_server.tls_url, join=True))
        os.unlink(authority)
        tls_server.kill()
        tls_server.start()
        until(lambda: "can't load the TLS files" in worker.log)
        shutil.copy(certificates / "server.crt", tmp_path)
        until(lambda: "back in contact" in worker.log, timeout=10)
        job.release()
        assert task.wait(timeout=30).ok


def test_a_client_certificate_is_presented_where_the_server_wants_one(tls_server, certificates):
    tls_server.call("CONFIG", "SET", "tls-auth-clients", "yes")
    with pytest.raises(BrokerError):
        Broker(Address(tls_server.tls_url)).call("PING")
    url = f"{tls_server.tls_url}&ssl_certfile={certificates}/client.crt&ssl_keyfile={certificates}/client.key"
    with Worker(url):
        task = pitasks.Session("tls", url, join=True).run("true")
        assert task.notice is None and task.wait(timeout=30).ok


def test_a_certificate_that_is_untrusted_or_for_another_host_is_refused(tls_server):
    assert "name its authority in ssl_ca_certs" in refusal(tls_server.bare_url)
    assert "mismatch" in refusal(tls_server.tls_url.replace("127.0.0.1", "localhost"))
    assert "can't load the TLS files" in refusal(tls_server.bare_url + "?ssl_ca_certs=/absent")


def test_leaving_out_tls_is_an_error(tls_server):
    with pytest.raises(BrokerDown, match="can't reach the broker at redis://"):
        Broker(Address(tls_server.bare_url.replace("rediss", "redis"))).call("PING")


@needs("systemd-analyze", "--version")
def test_systemd_accepts_the_documented_unit(tmp_path):
    unit = tmp_path / "pitasks-worker.service"
    unit.write_text(documented("ini").replace("/opt/pitasks/bin", str(BIN)))
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True, check=False)
    assert done.returncode == 0 and unit.name not in done.stderr, done.stderr
