"""A workspace is copied outside its task's sandbox, so the copying must give the task nothing that it lacks."""

import os
from collections.abc import Sequence
from pathlib import Path

from pitasks.broker.stored import Spec
from pitasks.policy.sandbox import paths, planted
from pitasks.policy.sandbox.resolving import resolve
from pitasks.records.errors import Refused
from pitasks.records.sandbox import Sandbox
from pitasks.workspaces import git, taking
from pitasks.workspaces.project import Project


def check_launch(spec: Spec) -> None:
    if spec.keep_daemons:
        raise Refused("a sandboxed task's daemons can't outlive its workspace", "leave out <<option:keep_daemons>>")
    check_git(resolve(spec.sandboxes, os.path.expanduser("~")))


def check_files(spec: Spec, leave_out: Sequence[str]) -> None:
    sandbox = resolve(spec.sandboxes, os.path.expanduser("~"))
    if sandbox.unreadable:
        project = Project.around(Path(os.fsdecode(spec.cwd)))
        if hidden := taking.exposed(project, leave_out, lambda path: _is_hidden(sandbox, path)):
            raise Refused(
                f"its workspace would put {git.some_paths(hidden)} into git, where its sandbox can't hide that",
                "have git ignore it, or leave out <<option:workspace>>",
            )


def hidden_files(spec: Spec, root: Path, names: list[str]) -> list[str]:
    return _hidden(resolve(spec.sandboxes, os.path.expanduser("~")), root, names) if spec.sandboxes else []


def _hidden(sandbox: Sandbox, root: Path, names: list[str]) -> list[str]:
    return [name for name in names if _is_hidden(sandbox, f"{root}/{name}")]


def _is_hidden(sandbox: Sandbox, path: str) -> bool:
    return any(paths.covers(one, path) for one in sandbox.unreadable)


def check_git(sandbox: Sandbox) -> None:
    planted.refuse_if_writable(sandbox, git.program(), "outside it, to copy the workspace")
