"""The id of a child's conversation, and when a saved one is used again."""

import hashlib
import uuid
from typing import Literal, get_args

ReviewState = Literal["none", "needs_review", "has_findings", "in_progress", "clean"]
REVIEW_STATES: tuple[ReviewState, ...] = get_args(ReviewState)
FULL_SHARE = 0.8


def stable_id(agent: str, prompt: str) -> str:
    """The same for launches that begin alike, so that a provider can keep their prompt in its cache."""
    return _uuid("stable", agent, prompt[:100])


def persistent_id(agent: str, directory: str, parent_session: str) -> str:
    return _uuid("persistent", agent, directory, parent_session)


def _uuid(*parts: str) -> str:
    """A UUID, because Claude Code takes no other kind of id."""
    digest = hashlib.sha256(ascii(parts).encode()).digest()
    return str(uuid.UUID(bytes=digest[:16], version=4))


def is_reviewer(agent: str) -> bool:
    return agent.startswith("code-reviewer-")


def starts_fresh(agent: str, review: ReviewState) -> bool:
    """A reviewer keeps its conversation from one cycle of a review to the next, and no longer."""
    return is_reviewer(agent) and review in ("none", "needs_review")


def after_edit(review: ReviewState) -> ReviewState:
    """An edit in the middle of a review is a fix, and the same review goes on."""
    return "needs_review" if review in ("none", "clean") else review


def is_worn_out(agent: str, context_tokens: int, context_window: int | None) -> bool:
    """Whether a saved conversation is too full for another cycle."""
    return is_reviewer(agent) and bool(context_window) and context_tokens > FULL_SHARE * (context_window or 0)
