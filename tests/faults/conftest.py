import pytest

import pitasks
from tests.faults.helpers import Job
from tests.faults.proxy import Proxy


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
