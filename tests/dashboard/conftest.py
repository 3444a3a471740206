import pytest

from tests.dashboard.parts import Dash


@pytest.fixture
def dash(server):
    with Dash() as started:
        yield started
