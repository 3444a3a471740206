import pytest

from tests.relay.host import Host


class Gate:
    """Tasks that start with `gate.then(...)` wait until it is opened."""

    def __init__(self, path):
        self.path = path

    def then(self, command="true"):
        return f"until [ -e {self.path} ]; do sleep 0.02; done; {command}"

    def open(self):
        self.path.touch()


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path / "go")


@pytest.fixture
def start_host():
    hosts = []

    def start(*arguments, **options):
        hosts.append(Host(*arguments, **options))
        return hosts[-1]

    yield start
    for host in hosts:
        host.disconnect()


@pytest.fixture
def host(session, start_host):
    """A host with steer and follow-up queues, which it can clear without a word."""
    return start_host(session)
