"""A task's life as one table. The Lua scripts refuse any move that is not in it."""

from typing import Literal

Phase = Literal["blocked", "queued", "started", "mapping", "completing", "terminal"]
Status = Literal["running", "completing", "terminal"]
Reason = Literal["completed", "killed", "cancelled", "failed", "timed-out", "idle", "lost"]
OutcomeKind = Literal["completed", "aborted", "failed"]
Origin = Literal["user", "orchestrator", "task-system"]

# `release`: its prerequisites are met. `owe`: it ended with a result to deliver. `end`: it ended with none.
# `retry`: its attempt failed, and it pauses before another.
# `place`: its result is in the session. `abandon`: its result never will be. `open`: a map begins to queue items.
TRANSITIONS: dict[Phase, dict[str, Phase]] = {
    "blocked": {"release": "queued", "open": "mapping", "owe": "completing", "end": "terminal"},
    "queued": {"claim": "started", "owe": "completing", "end": "terminal"},
    "started": {"retry": "blocked", "owe": "completing", "end": "terminal"},
    "mapping": {"owe": "completing", "end": "terminal"},
    "completing": {"place": "terminal", "abandon": "terminal"},
    "terminal": {},
}

STATUS: dict[Phase, Status] = {
    "blocked": "running",
    "queued": "running",
    "started": "running",
    "mapping": "running",
    "completing": "completing",
    "terminal": "terminal",
}

OUTCOME_KIND: dict[Reason, OutcomeKind] = {
    "completed": "completed",
    "killed": "aborted",
    "cancelled": "aborted",
    "failed": "failed",
    "timed-out": "failed",
    "idle": "failed",
    "lost": "failed",
}

KILL_LABEL: dict[Origin, str] = {
    "user": "Killed by user",
    "orchestrator": "Killed by orchestrator",
    "task-system": "Killed by task system",
}
