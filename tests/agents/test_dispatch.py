import uuid

import pytest

from pitasks.agents import child_sessions as sessions
from pitasks.agents.dispatch import Sidecar, decide

SIDECAR = Sidecar("cli-claude", "small")
REVIEWER = "code-reviewer-security"


@pytest.mark.parametrize(
    ("provider", "agent", "launch", "mode", "sidecar"),
    [
        (None, "worker", {}, "async", None),
        ("cli-cursor", "worker", {"sync": True}, "sync", None),
        ("anthropic", REVIEWER, {"sync": True}, "async", None),
        ("anthropic", REVIEWER, {"sync": True, "async_only": []}, "sync", None),
        ("anthropic", "worker", {"sync": True, "must_be_async": True, "sidecar": SIDECAR}, "async", None),
        ("acpx-unheard-of", "worker", {}, "sync", None),
        ("acpx-cursor", REVIEWER, {"sidecar": SIDECAR}, "sync", None),
        ("acpx-cursor", "worker", {"must_be_async": True, "sidecar": SIDECAR}, "async", SIDECAR),
        ("acpx-cursor", "worker", {"must_be_async": True}, "skip", None),
        ("acpx-cursor", "worker", {"must_be_async": True, "sidecar": Sidecar("acpx-other", "m")}, "skip", None),
        ("acpx-cursor", "worker", {"must_be_async": True, "sidecar": Sidecar("anthropic")}, "skip", None),
    ],
)
def test_the_dispatch_table(provider, agent, launch, mode, sidecar):
    decision = decide(provider, [agent], **launch)
    assert (decision.mode, decision.sidecar) == (mode, sidecar)
    assert decision.note or mode != "skip"


def test_a_stable_id_depends_on_the_agent_and_the_first_100_characters():
    first = sessions.stable_id("a", "é" * 100 + "one")
    assert first == sessions.stable_id("a", "é" * 100 + "two") == str(uuid.UUID(first))
    assert first not in (sessions.stable_id("b", "é" * 100), sessions.stable_id("a", "é" * 99 + "x"))


def test_a_persistent_id_depends_on_each_of_agent_directory_and_parent():
    places = [("a", "/p", "s"), ("b", "/p", "s"), ("a", "/q", "s"), ("a", "/p", "t"), ("a/", "p", "s")]
    assert len({sessions.persistent_id(*place) for place in places}) == len(places)


def test_a_reviewer_is_fresh_before_a_review_and_after_an_edit_to_clean_code():
    fresh = [state for state in sessions.REVIEW_STATES if sessions.starts_fresh(REVIEWER, state)]
    assert fresh == ["none", "needs_review"]
    assert sessions.starts_fresh(REVIEWER, sessions.after_edit("clean"))
    assert not sessions.starts_fresh(REVIEWER, sessions.after_edit("has_findings"))
    assert not sessions.starts_fresh("worker", "none")


def test_only_a_reviewer_past_80_percent_of_a_known_window_is_worn_out():
    assert sessions.is_worn_out(REVIEWER, 801, 1000)
    assert not sessions.is_worn_out(REVIEWER, 800, 1000)
    assert not sessions.is_worn_out(REVIEWER, 801, None)
    assert not sessions.is_worn_out("worker", 999, 1000)
