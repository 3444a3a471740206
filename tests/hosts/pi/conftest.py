import pytest

from tests.hosts.pi.driver import Pi
from tests.hosts.pi.steps import Gated


@pytest.fixture
def start_pi(programs, server):
    started = []

    def start(*arguments, **options):
        started.append(Pi(programs, *arguments, **options))
        return started[-1]

    yield start
    for pi in started:
        pi.close()


@pytest.fixture
def pi(worker, start_pi):
    return start_pi()


@pytest.fixture
def job(programs):
    return Gated(programs)
