"""The real programs as subagents on an added machine: the same tests, with the worker behind that machine's door."""

from pathlib import Path

import pytest

from tests.hosts.test_subagents import (  # noqa: F401
    test_a_child_is_woken_by_its_own_task_and_reports_once_afterwards,
    test_a_cost_limit_covers_the_whole_tree,
    test_a_ping_interrupts_the_callers_wait_and_blocks_until_it_is_answered,
    test_a_saved_conversation_is_resumed_and_an_unsaved_one_is_not,
)
from tests.hosts.test_subagents import worker as local_worker  # noqa: F401
from tests.remote.test_grant import big, door, refusals  # noqa: F401

pytestmark = pytest.mark.hosts


@pytest.fixture
def worker(refusals, local_worker, big, monkeypatch):  # noqa: F811
    monkeypatch.setenv("PITASKS_ON", "big")
    yield big
    assert refusals == []
    assert list(Path(big.info.log_dir).with_name("ran").iterdir()), "nothing ran there"
