"""A workspace is copied outside its task's sandbox, so the copying must give the task nothing that it lacks."""

import os
from pathlib import Path

from pitasks.broker.stored import Spec
from pitasks.policy.sandbox import paths, planted
from pitasks.policy.sandbox.resolving import resolve
from pitasks.records.errors import Refused
from pitasks.records.sandbox import Sandbox
from pitasks.workspaces import git
from pitasks.workspaces.snapshot import WorkTree


def check_launch(spec: Spec) -> None:
    if spec.keep_daemons:
        raise Refused("a sandboxed task's daemons can't outlive its workspace", "leave out <<option:keep_daemons>>")
    sandbox = resolve(spec.sandboxes, os.path.expanduser("~"))
    check_git(sandbox)
    if sandbox.unreadable:
        root = WorkTree.around(Path(os.fsdecode(spec.cwd))).root
        changed = git.Git(root).names("ls-files", "-z", "--modified", "--others", "--exclude-standard")
        if hidden := _hidden(sandbox, root, changed):
            raise Refused(
                f"its workspace would put {git.some_paths(hidden)} into git, where its sandbox can't hide that",
                "have git ignore it, or leave out <<option:workspace>>",
            )


def hidden_files(spec: Spec, root: Path, names: list[str]) -> list[str]:
    return _hidden(resolve(spec.sandboxes, os.path.expanduser("~")), root, names) if spec.sandboxes else []


def _hidden(sandbox: Sandbox, root: Path, names: list[str]) -> list[str]:
    return [name for name in names if any(paths.covers(one, f"{root}/{name}") for one in sandbox.unreadable)]


def check_git(sandbox: Sandbox) -> None:
    planted.refuse_if_writable(sandbox, git.program(), "outside it, to copy the workspace")
