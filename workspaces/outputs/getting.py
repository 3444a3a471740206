"""`pitasks get`: a task's outputs, written below one folder, all of them or none."""

import os
import stat
from collections.abc import Sequence
from fnmatch import fnmatchcase
from hashlib import file_digest, sha256
from pathlib import Path

from pitasks.broker import tasks
from pitasks.broker.connection import Broker
from pitasks.broker.tasks import Details
from pitasks.records.errors import BadInput, Refused
from pitasks.workspaces import launches, shelf
from pitasks.workspaces.git import some_paths
from pitasks.workspaces.outputs import manifest
from pitasks.workspaces.outputs.manifest import Output
from pitasks.workspaces.project import Project
from pitasks.workspaces.replacing import Replacement, Review

_WAY_OUT = "move those away, or fetch to another folder with <<option:to>>"


def listed(broker: Broker, details: Details) -> list[Output]:
    shelf.check_ended(details, "outputs")
    result = details.result
    # A lost task's are kept later, so its result can't list them.
    may_be_late = result.state == "lost" and result.started_at is not None
    return manifest.read(broker, result.id) if result.outputs or may_be_late else []


def get(
    broker: Broker, task_id: str, paths: Sequence[str], cwd: Path, to: Path | None, review: Review | None = None
) -> list[Path]:
    """Returns where each file is. By default they go below the root of the project around `cwd`."""
    details = tasks.look_at(broker, task_id)
    if not (outputs := listed(broker, details)):
        raise Refused(f"task {task_id} kept no files", "name those to keep with <<option:output>> at the launch")
    launch, project = launches.recall(details.state.group or task_id), Project.around(cwd)
    if launch and not project.is_repository and project.root.is_relative_to(launch.snapshot.folder):
        project = Project(launch.snapshot.folder, os.path.relpath(project.root, launch.snapshot.folder), False)
    root = (cwd / to.expanduser()).resolve() if to else project.root
    wanted = _chosen(outputs, paths, project.prefix, task_id) if paths else outputs
    if review:
        review([root / output.name for output in wanted])
    replacement = Replacement(root, [output.name for output in wanted])
    lacking = [output for output in wanted if not _is_there(root / output.name, output)]
    files = {output.name: "M" if os.path.lexists(root / output.name) else "A" for output in lacking}
    since_ns = launch.taken_ns if launch else (details.result.created_at or 0) * 1_000_000
    if edited := [name for name, letter in files.items() if letter == "M" and _is_edited(root / name, since_ns)]:
        raise Refused(f"nothing was written, as {some_paths(edited)} changed here since the launch", _WAY_OUT)
    if lacking:
        root.mkdir(parents=True, exist_ok=True)
        with replacement.staging():
            drafts = {output.name: replacement.draft(output.name) for output in lacking}
            _check_way(replacement, files)  # before a long transfer too
            for output, content in manifest.contents(broker, task_id, lacking):
                manifest.write(drafts[output.name], output, content)
            _check_way(replacement, files)
            replacement.commit(files)
    return sorted(root / output.name for output in wanted)


def _chosen(outputs: list[Output], paths: Sequence[str], prefix: str, task_id: str) -> list[Output]:
    """A path is a file, a folder or a glob: from the current folder or, if that matches nothing, from the root."""
    chosen: set[Output] = set()
    for path in paths:
        for start in (os.path.normpath(os.path.join(prefix, path)), os.path.normpath(path)):
            if found := [one for one in outputs if _is_named(one.name, start)]:
                break
        else:
            kept = some_paths(sorted(one.name for one in outputs))
            raise BadInput(f"{path[:200]!r} is none of the outputs of task {task_id}", f"it has {kept}")
        chosen.update(found)
    return [one for one in outputs if one in chosen]


def _is_named(name: str, path: str) -> bool:
    return path == "." or f"{name}/".startswith(f"{path}/") or fnmatchcase(name, path)


def _is_there(path: Path, output: Output) -> bool:
    if not os.path.lexists(path) or (found := path.lstat()).st_size != output.size:
        return False
    if stat.S_ISLNK(found.st_mode):
        return output.is_link and sha256(os.readlink(bytes(path))).digest() == output.digest
    if output.is_link or not stat.S_ISREG(found.st_mode) or (found.st_mode ^ output.mode) & stat.S_IXUSR:
        return False
    with path.open("rb") as file:
        return file_digest(file, sha256).digest() == output.digest


def _is_edited(path: Path, since_ns: int) -> bool:
    """By the time of its last change of any kind, which `cp -p` and `mv` can't set back."""
    found = path.lstat()
    return not stat.S_ISDIR(found.st_mode) and found.st_ctime_ns > since_ns


def _check_way(replacement: Replacement, files: dict[str, str]) -> None:
    if obstacle := replacement.obstacle(files):
        raise Refused(f"nothing was written, as {obstacle}", _WAY_OUT)
