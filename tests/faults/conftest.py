import pytest

import pitasks
from tests.faults.helpers import Job
from tests.faults.proxy import Proxy
from tests.parts import Server


@pytest.fixture
def server(home, monkeypatch):
    """Unlike the usual one, it keeps every write that it has acknowledged when it is killed."""
    with Server("--appendonly", "yes", "--appendfsync", "no") as started:
        monkeypatch.setenv("PITASKS_URL", started.url)
        yield started


@pytest.fixture
def client(server):
    """A session that owns nothing, so that it needs no broker in order to close."""
    return pitasks.Session("faults", join=True)


@pytest.fixture
def proxy(server):
    with Proxy(server) as started:
        yield started


@pytest.fixture
def new_job(tmp_path):
    jobs = []

    def make():
        jobs.append(Job(tmp_path))
        return jobs[-1]

    yield make
    for job in jobs:
        job.close()


@pytest.fixture
def job(new_job):
    return new_job()
