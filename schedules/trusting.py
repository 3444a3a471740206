"""`pitasks trust`: accepting what a project's own files would run, as they now stand."""

import os
from pathlib import Path
from typing import NamedTuple

import msgspec

from pitasks.agents import catalog
from pitasks.agents.definition import Definition
from pitasks.agents.dispatch import is_subagent
from pitasks.broker import schedules as store
from pitasks.broker.connection import Broker
from pitasks.broker.sessions import Caller
from pitasks.machine import settings
from pitasks.machine.identity import default_session_id, project_root
from pitasks.policy import trust
from pitasks.records.errors import BadInput, Refused
from pitasks.schedules import managing
from pitasks.schedules.cron_file import CronFile
from pitasks.workspaces.project_file import ProjectFile


class Review(NamedTuple):
    """One reading of the project's files, so that what is shown is what is accepted."""

    file: CronFile
    agents: list[Definition]
    project_file: ProjectFile


def review(directory: str | Path = ".") -> Review:
    file = CronFile(project_root(directory))
    for number, entry in enumerate(file.entries, 1):
        try:
            entry.timing()
            entry.options()
        except BadInput as error:
            raise _bad_entry(file, number, error) from None
    dream = settings.config().dream
    found = catalog.discover(directory).agents
    agents = [each for each in found if each.needs_trust or (each.project and each.name == dream)]
    return Review(file, agents, ProjectFile(file.project))


def accept(broker: Broker, reviewed: Review) -> list[store.Schedule]:
    """The project's schedules become exactly those of its file, pinned to this machine. Returns them."""
    if is_subagent():
        raise Refused("only a person can trust a project, and this comes from a subagent")
    file, session = reviewed.file, default_session_id(reviewed.file.project)
    for agent in reviewed.agents:
        trust.accept(Path(agent.project or ""), Path(agent.path or ""), agent.content)
    trust.accept(file.project, reviewed.project_file.path, reviewed.project_file.content)
    drafts = []
    for number, (schedule_id, entry) in enumerate(managing.project_entries(file).items(), 1):
        placed = msgspec.structs.replace(entry, cwd=str(file.project / os.path.expanduser(entry.cwd or "")))
        try:
            drafts.append(managing.build(broker, schedule_id, "project", session, placed, {}))
        except BadInput as error:
            raise _bad_entry(file, number, error) from None
    broker.run(store.put_schedules(caller=Caller(session), scope="project", drafts=drafts))
    file.accept()
    return [each for each in store.list_schedules(broker, [session]) if each.scope == "project"]


def revoke(broker: Broker, directory: str | Path = ".") -> Path:
    """Stops the project's schedules and trusts nothing of it. Returns the project."""
    root = project_root(directory)
    for project in {root, *(Path(each.project) for each in catalog.discover(directory).agents if each.project)}:
        trust.revoke(project)
    broker.run(store.put_schedules(caller=Caller(default_session_id(root)), scope="project", drafts=[]))
    return root


def _bad_entry(file: CronFile, number: int, error: BadInput) -> BadInput:
    return BadInput(f"can't use task {number} of {file.path}, so no schedule was changed: {error.cause}", error.fix)
