"""One runner for each program that can be a subagent. A runner does no I/O: bytes go in, and bytes come out."""

from pitasks.workers.runners.base import Runner, Setting
from pitasks.workers.runners.claude import Claude
from pitasks.workers.runners.codex import Codex
from pitasks.workers.runners.command import Command
from pitasks.workers.runners.pi import Pi

RUNNERS: dict[str, type[Runner]] = {"pi": Pi, "claude": Claude, "codex": Codex, "command": Command}

__all__ = ["RUNNERS", "Runner", "Setting"]
