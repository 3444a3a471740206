"""Claude Code's transcript file, which is the proof that a message is in the conversation."""

import json
import os
import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from pitasks.hosts.tail import Tail

_LABEL = re.compile(rb"\[pitasks: ([\w -]+)\]")
_INTERRUPTED = b'"text":"[Request interrupted by user'


def labelled(ids: Sequence[str], text: str) -> str:
    """The label comes first, since Claude Code keeps only the start of a long text in the conversation."""
    return f"[pitasks: {' '.join(ids)}]\n{text}" if ids else text


def has_label(text: str) -> bool:
    return bool(_LABEL.search(text.encode(errors="replace")))


class Transcript:
    """What the file has shown so far. It is written a little after the fact, but in order."""

    def __init__(self, path: str) -> None:
        self._tail = Tail(path)
        self.queued: set[str] = set()  # taken into Claude Code's own queue, and not yet placed
        self.answered_at = 0.0  # when the model last spoke
        self.interrupted_at = 0.0

    @property
    def exists(self) -> bool:
        return os.path.exists(self._tail.path)

    def read(self) -> set[str]:
        """Reads on, and returns the messages that have newly become entries."""
        placed: set[str] = set()
        for line in self._tail.new_lines():
            ids = {id for label in _LABEL.findall(line) for id in label.decode().split()}
            if not (ids or _INTERRUPTED in line or b'"role":"assistant"' in line):
                continue
            entry = _parsed(line)
            if entry.get("type") == "assistant":
                self.answered_at = _time_of(entry)
            elif entry.get("type") == "queue-operation":
                self.queued = self.queued | ids if entry.get("operation") == "enqueue" else self.queued - ids
            elif _reaches_model(entry):
                placed |= ids
                if _INTERRUPTED in line:
                    self.interrupted_at = _time_of(entry)
        self.queued -= placed
        return placed


def _parsed(line: bytes) -> dict[str, Any]:
    try:
        entry = json.loads(line)
    except ValueError:
        return {}
    return entry if isinstance(entry, dict) and not entry.get("isSidechain") else {}


def _reaches_model(entry: dict[str, Any]) -> bool:
    if entry.get("type") == "attachment":
        return entry["attachment"].get("type") in ("hook_additional_context", "hook_blocking_error", "queued_command")
    return entry.get("type") == "user"


def _time_of(entry: dict[str, Any]) -> float:
    return datetime.fromisoformat(entry["timestamp"]).timestamp() if "timestamp" in entry else 0.0
