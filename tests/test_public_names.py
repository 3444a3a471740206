"""What programs, users' settings and stored jobs rely on. A name that goes needs an upgrade step in the changelog."""

import importlib
import pkgutil
from pathlib import Path

import pytest

import pitasks
from pitasks import subagents

EXPORTS = """
AsyncSession BadInput Boundary BrokerDown BrokerError Delivery Goal Mail Map Message Outcome PitasksError Receiver
Record Refused Result Route Session SessionEnded Submit Task TaskFailed TurnReader UnknownTask Usage Verdict
async_task_result child_must_wait pending_count read_async_tasks running_subagents
"""
MEMBERS = {
    "Session": """agent as_completed close cost incarnation kill_all map messages owed peers release resolve_all run
        schedules send task tasks wait waiting waiting_for""",
    "Task": """aio apply chunks close_input details done follow forward get input kill logs notice outputs patch press
        record rerun result screen stderr stdout wait wait_ready wait_watch""",
    "AsyncSession": "ack agent as_completed cost kill_all map messages peers run send task tasks wait",
}
SUBAGENTS = "AgentOptions Delegation Step delegate note_edit ping resume review_state set_review_state"


def test_the_package_exports_these_names():
    assert sorted(pitasks.__all__) == sorted(EXPORTS.split())
    assert all(getattr(pitasks, name).__name__ == name for name in pitasks.__all__)


@pytest.mark.parametrize("name", MEMBERS)
def test_a_class_has_these_members(name):
    assert [member for member in dir(getattr(pitasks, name)) if member[0] != "_"] == MEMBERS[name].split()


def test_the_subagents_module_has_these_names():
    assert subagents.__all__ == SUBAGENTS.split()
    assert all(hasattr(subagents, name) for name in subagents.__all__)


def test_no_other_module_looks_public():
    modules = {module.name for module in pkgutil.iter_modules(pitasks.__path__) if not module.ispkg}
    assert modules == {"aio", "session", "subagents", "task"}


@pytest.mark.parametrize(
    ("module", "names"),
    [
        ("pitasks.relay.actions", "Ack Boundary Route Store Submit Verdict Wake"),
        ("pitasks.relay.transitions", "Event State TRANSITIONS"),
        ("pitasks.workers.job", "run"),
    ],
)
def test_a_module_that_is_imported_by_name_stays_there(module, names):
    assert set(names.split()) <= set(dir(importlib.import_module(module)))


@pytest.mark.parametrize(
    "path",
    [
        "workers/health.py",
        "hosts/mcp/__main__.py",
        "hosts/pi/__main__.py",
        "hosts/claude/hook.py",
        "hosts/pi/extension.js",
    ],
)
def test_a_file_that_is_run_by_name_stays_there(path):
    assert Path(pitasks.__path__[0], path).is_file()
