"""The sandboxes that people ask for by name."""

import contextlib
import os
from pathlib import Path

from pitasks.machine.identity import project_root
from pitasks.records.errors import BadInput
from pitasks.records.sandbox import Sandbox

# What git would run, or take its settings from, the next time that someone uses it outside the sandbox. A wildcard
# keeps a name from getting a placeholder, which git would try to read.
_GIT_SETTINGS = (
    *("hooks", "config", "config.worktree*", "modules/**/hooks", "modules/**/config"),
    *("worktrees/*/config.worktree", "worktrees/*/commondir", "worktrees/*/gitdir"),
)
# Agent programs take hooks, extensions and permissions from these.
_AGENT_SETTINGS = (".claude", ".codex", ".pi")


def preset(name: str | None, network: bool, cwd: str, *, is_subagent: bool) -> Sandbox | None:
    wider = [] if network else ["without <<option:no_network>>"]
    if name is None:
        return None if network else Sandbox(writable=("/",), remedy=_remedy(wider))
    if name == "read-only":
        return Sandbox(network=network, scratch=True, remedy=_remedy(["with <<option:sandbox>> workspace", *wider]))
    if name != "workspace":
        raise BadInput(f"there is no sandbox {name[:40]!r}", "give read-only or workspace as <<option:sandbox>>")
    project = Path(cwd) if cwd.startswith("~") else project_root(cwd)
    repositories = git_folders(project)
    temporary = [path for path in ("/tmp", "/var/tmp", os.environ.get("TMPDIR", "")) if path.startswith("/")]
    # A placeholder for a missing one trips `git clean`, so only a subagent gets that: it can launch what reads it.
    agents = [f"{project}/{name}" for name in _AGENT_SETTINGS if is_subagent or _may_have(project, name)]
    return Sandbox(
        writable=tuple(dict.fromkeys(map(str, [project, *repositories[1:], *temporary]))),
        read_only=(*git_settings(repositories), *agents),
        network=network,
        scratch=True,
        remedy=_remedy(["without <<option:sandbox>>", *wider]),
    )


def _remedy(ways: list[str]) -> str:
    return f"to allow more, launch it {' or '.join(ways)}"


def _may_have(project: Path, name: str) -> bool:
    """A project that is only on another machine may have anything."""
    return os.path.exists(project / name) or not project.is_dir()


def git_settings(repositories: list[Path]) -> tuple[str, ...]:
    return tuple(f"{folder}/{name}" for folder in repositories for name in _GIT_SETTINGS)


def git_folders(project: Path) -> list[Path]:
    """The project's `.git`, and for a linked worktree the repository that it commits to."""
    dot_git = project / ".git"
    if not _may_have(project, ".git"):
        return []
    with contextlib.suppress(OSError, ValueError):
        own = (project / dot_git.read_text().removeprefix("gitdir: ").rstrip("\n")).resolve()
        # The repository must name this worktree too, or a planted file could make any repository writable.
        if own.parent.name == "worktrees" and dot_git.samefile(own / (own / "gitdir").read_text().rstrip("\n")):
            return [dot_git, own.parent.parent]
    return [dot_git]
