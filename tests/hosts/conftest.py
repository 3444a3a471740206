import pytest

from tests.hosts.model import ScriptedModel
from tests.hosts.programs import Programs


@pytest.fixture
def model():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture
def programs(tmp_path, model):
    return Programs(tmp_path, model.url)
