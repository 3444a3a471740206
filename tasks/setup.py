"""The launcher's side of a workspace's set-up: it reads the project, holds it to trust, and sends its includes."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from pitasks.broker import tasks
from pitasks.broker.connection import Broker
from pitasks.broker.stored import Spec
from pitasks.machine.identity import this_machine
from pitasks.policy import trust
from pitasks.records.errors import BadInput, Refused
from pitasks.records.setup import SetupRequest
from pitasks.tasks import sandboxed_copies
from pitasks.workspaces import launches
from pitasks.workspaces.git import some_paths
from pitasks.workspaces.launches import Launch
from pitasks.workspaces.project import Project
from pitasks.workspaces.project_file import NAME, ProjectFile, from_root
from pitasks.workspaces.setup import finding, includes
from pitasks.workspaces.setup.plan import Setup


class Planned(NamedTuple):
    project: Project
    setup: Setup
    leave_out: list[str]  # patterns for what the snapshot must not hold


def plan(folder: Path, virtualenv: bytes, queue: str) -> Planned:
    """Runs no program unless an installation has changed."""
    project = Project.around(folder)
    file = ProjectFile(project.root)
    if file.settings.needs_trust and not _is_trusted(file):
        raise Refused(f"{file.path} has a `setup` or an `env`, and is not trusted as it stands", "<<action:trust>>")
    found = finding.find(project, virtualenv, travels=queue != this_machine().queue)
    installations = [one if file.settings.dependencies else replace(one, recipes=[]) for one in found.installations]
    setup = Setup(installations=installations, settings=file.settings, is_python=found.is_python)
    return Planned(project, setup, [*file.settings.exclude, *found.leave_out])


def _is_trusted(file: ProjectFile) -> bool:
    """A subagent that works in a copy has the trust that was given to the original."""
    from pitasks.workspaces.copies import Copy  # At the top, it would slow every launch of a workspace.

    copy = Copy.around(file.root)
    roots = [file.root, *([Path(os.fsdecode(copy.record.snapshot.root))] if copy else [])]
    return any(trust.is_trusted(root, root / NAME, file.content) for root in roots)


def origin_of(broker: Broker, spec: Spec, request: SetupRequest) -> Launch | None:
    """For `--from`: the earlier task's snapshot, and all the tasks that have worked on that."""
    if not (source := request.source):
        return None
    state = tasks.look_at(broker, source).state
    if state.map or state.persistent or not state.has_workspace:
        what = "is a map" if state.map else "is persistent" if state.persistent else "has no workspace"
        raise BadInput(f"{source} {what}, so it leaves no tree to start from", "to wait for it, use <<option:after>>")
    if not (earlier := launches.recall(state.group or source)):
        raise Refused(f"{source} was launched on another machine, which has its files", "launch this one there")
    snapshot, here = earlier.snapshot, Path(os.fsdecode(spec.cwd)).resolve()
    if Project.around(here).root != snapshot.folder:
        raise BadInput(f"{source} is of another project", f"launch this one in {str(snapshot.folder)!r}")
    snapshot = replace(snapshot, prefix=os.fsencode(os.path.relpath(here, snapshot.folder)))
    return replace(earlier, snapshot=snapshot, sources=[*earlier.sources, source], is_awaited=False)


def prepare(
    broker: Broker, task_id: str, spec: Spec, request: SetupRequest, queue: str, own_variables: Collection[bytes]
) -> list[str]:
    """Sets `spec.setup` and `spec.outputs`, and returns what the snapshot must leave out."""
    project, setup, leave_out = plan(Path(os.fsdecode(spec.cwd)), request.virtualenv, queue)
    setup.permits = request.permits
    spec.outputs = [*setup.settings.outputs, *(from_root(one, project.root, project.prefix) for one in request.output)]
    setup.overridden = [name for name in setup.settings.env if name.encode() in own_variables]
    if names := _included(project, setup, request.include, spec):
        setup.includes = includes.describe(names, follows_links=not spec.sandboxes)
        if queue != this_machine().queue:
            from pitasks.workspaces.setup import carrying  # Slow to import.

            setup.includes = carrying.send(broker, task_id, queue, project.root, setup.includes)
    spec.setup = None if setup == Setup(permits=request.permits) else msgspec.msgpack.encode(setup)
    return leave_out


def _included(project: Project, setup: Setup, asked: Sequence[str], spec: Spec) -> list[str]:
    """What the launch itself asks for must be there. The project's patterns may be for files that only some have."""
    standing = [*includes.listed_patterns(project.root), *setup.settings.include]
    skipped = [one.folder for one in setup.installations]
    names = set(includes.matching(project, standing, skipped) if standing else ())
    names.difference_update(sandboxed_copies.hidden_files(spec, project.root, list(names)))
    for pattern in asked:
        found = includes.matching(project, [from_root(pattern, project.root, project.prefix)], skipped)
        if not found:
            raise BadInput(f"no untracked file matches {pattern[:80]!r}", "correct the <<option:include>>")
        if hidden := sandboxed_copies.hidden_files(spec, project.root, found):
            raise Refused(f"its sandbox hides {some_paths(hidden)}", "leave that out of <<option:include>>")
        names.update(found)
    return includes.ignored(project, sorted(names))
