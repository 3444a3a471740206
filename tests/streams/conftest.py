import pytest

import pitasks
from tests.faults.helpers import machine
from tests.faults.proxy import Proxy


@pytest.fixture
def link(server):
    """What lies between the worker `far` and the broker."""
    with Proxy(server) as proxy:
        yield proxy


@pytest.fixture
def far(link, start_worker, home):
    return start_worker(url=link.url, env=machine("far", home))


@pytest.fixture
def joined(server):
    return pitasks.Session(join=True)
