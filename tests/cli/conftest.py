import pytest

import pitasks


@pytest.fixture
def joined(server):
    """The command line's own session, for setting up and checking without starting a process each time."""
    return pitasks.Session(join=True)
