"""Schedules: launches that workers repeat at an interval, daily, or by a cron expression."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import msgspec

from pitasks.agents import catalog, launching
from pitasks.agents.dispatch import Parent
from pitasks.agents.plan import is_trusted
from pitasks.broker import fleet
from pitasks.broker import schedules as store
from pitasks.broker.connection import Broker
from pitasks.broker.schedules import Schedule, SchedulePlan, Scope
from pitasks.broker.sessions import SERVER_TIME, Profile
from pitasks.machine import settings
from pitasks.machine.identity import default_session_id, digest, new_token, project_root, this_machine
from pitasks.records.errors import BadInput
from pitasks.records.lookup import only_match
from pitasks.schedules.cron_file import CronEntry, CronFile
from pitasks.schedules.stored import Launch
from pitasks.tasks import environment, launch
from pitasks.tasks.options import RunOptions
from pitasks.workspaces.project import Project

DREAM_SECONDS = 3 * 3600
DREAM_PROMPT = "Review this project's recent work, and consolidate what is worth remembering, as your instructions say."


class Schedules:
    """`session.schedules`. A project is the git root above `project`, which defaults to the current directory."""

    def __init__(self, session: launch.LaunchContext) -> None:
        self._session, self._broker = session, session.broker

    def add(
        self,
        command: launch.Command | None = None,
        *,
        on: str | None = None,
        host_options: Mapping[str, Any] | None = None,
        parent: Parent | None = None,
        **fields: Any,
    ) -> Schedule:
        """Give one of `every`, `at` and `cron`, and a command or an `agent` and `prompt`. Launch options follow."""
        session = self._session
        extra = cast(RunOptions, {"on": on or session.default_queue, **(host_options or {})})
        entry = _entry(command, fields)
        draft = build(self._broker, "c" + new_token(), "session", session.caller.session, entry, extra, parent)
        self._broker.run(store.put_schedules(caller=session.caller, scope="session", drafts=[draft]))
        return store.as_new(draft)

    def add_to_project(
        self, command: launch.Command | None = None, *, project: str | Path = ".", on: str | None = None, **fields: Any
    ) -> tuple[str, Path]:
        """Writes the schedule to crons.json, where it waits for `pitasks trust`. Returns its id and the file."""
        if on not in (None, "here"):
            raise BadInput("a project's schedule runs on the machine that trusts it; leave out --on or --project")
        root, entry = project_root(project), _entry(command, fields)
        entry.timing()
        options = entry.options()
        directory = Path(os.fsdecode(launch.directory(entry.cwd or project))).resolve()
        _check_directory(directory)
        if entry.agent is None:
            launch.draft(entry.command or "", cast(RunOptions, options))
        elif not catalog.find(entry.agent, directory).needs_trust:  # one that does is checked when it is trusted
            options["cwd"] = directory
            launching.prepare(entry.agent, entry.prompt or "", **options)
        # Relative, so that the file means the same in every clone.
        inside = str(directory.relative_to(root)) if directory.is_relative_to(root) else str(directory)
        entry.cwd = None if inside == "." else inside
        file = CronFile(root)
        file.write([*file.entries, entry])
        return [*project_entries(file)][-1], file.path

    def list(self, *, project: str | Path = ".", all_sessions: bool = False) -> list[Schedule]:
        """This session's and the project's, oldest first."""
        if all_sessions:
            return store.list_schedules(self._broker)
        own = store.list_schedules(self._broker, [self._session.caller.session])
        shared = store.list_schedules(self._broker, [default_session_id(project)])
        found = {each.id: each for each in own} | {each.id: each for each in shared if each.scope == "project"}
        return sorted(found.values(), key=lambda each: each.created_at)

    def unserved(self, schedule: Schedule) -> str | None:
        """Set if no worker serves its queue, so that its tasks would only wait."""
        notice = fleet.unserved_notice(self._broker, schedule.queue)
        return notice and f"its tasks will be {notice}"

    def notice(self, *, project: str | Path = ".") -> str | None:
        """Set if the project's crons.json says something other than what runs."""
        try:
            file = CronFile(project_root(project))
        except BadInput as error:
            return str(error)
        running = {each.id for each in self.list(project=project) if each.scope == "project"}
        if running == project_entries(file).keys() and (not running or file.is_trusted()):
            return None
        fix = "check it, then run `pitasks trust`"
        if running:
            return f"{file.path} has changed, and what was trusted earlier still runs; {fix}"
        return f"{file.path} has schedules that are not trusted, so they don't run; {fix}"

    def remove(self, name: str, *, project: str | Path = ".", force: bool = False, own_only: bool = False) -> str:
        """By id, prefix or name, and returns the id. A project's also leaves crons.json. Its last task runs on.

        A whole id reaches any session's schedule, unless `own_only`, which also leaves the project's alone.
        """
        listed = [each for each in self.list(project=project) if not (own_only and each.scope == "project")]
        names: dict[str, str | None] = {each.id: each.name for each in listed}
        file = None
        if not own_only:
            with contextlib.suppress(BadInput):  # a broken file must not keep a schedule from being stopped
                file = CronFile(project_root(project))
                names = {id: entry.name for id, entry in project_entries(file).items()} | names
            names |= {each.id: each.name for each in self.list(all_sessions=True) if each.id == name}
        missing = BadInput(f"there is no schedule {name[:80]!r} here", "<<action:list schedules>> shows them")
        schedule_id = only_match(name, "schedule", names.items(), missing)
        store.remove(self._broker, schedule_id, force=force)
        if file and schedule_id in project_entries(file):
            was_trusted = file.is_trusted()
            file.write([entry for id, entry in project_entries(file).items() if id != schedule_id])
            if was_trusted:
                file.accept()
        return schedule_id

    def start_dreaming(self, *, project: str | Path = ".", parent: Parent | None = None) -> Schedule | None:
        """For a host to call when an interactive session starts. None unless config.toml sets `dream`."""
        root = project_root(project)
        # One schedule for all of the project's sessions, so that only one dream runs at a time.
        schedule_id, session = _stable_id(root, "dream"), default_session_id(root)
        if not (agent := settings.config().dream):
            store.remove(self._broker, schedule_id)  # or a resumed session would keep a dream that was turned off
            return None
        work = {"agent": agent, "prompt": DREAM_PROMPT, "cwd": root, "fire_and_forget": True}
        entry = _entry(None, {"name": "dream", "every": DREAM_SECONDS, **work})
        # A cloned repository could otherwise put its own agent in the place of the user's.
        trusted = any(each.name == agent and is_trusted(each) for each in catalog.discover(root).agents)
        draft = build(self._broker, schedule_id, "dream", session, entry, {}, parent, project_agents=trusted)
        self._broker.run(store.put_schedules(caller=self._session.caller, scope="dream", drafts=[draft]))
        return store.as_new(draft)


def build(
    broker: Broker,
    schedule_id: str,
    scope: Scope,
    session: str,
    entry: CronEntry,
    extra: RunOptions,
    parent: Parent | None = None,
    *,
    project_agents: bool = True,
) -> store.NewSchedule:
    """Checks an entry like a launch, and fixes its agent, directory and environment as they are now."""
    timing, options = entry.timing(), entry.options()
    options |= extra
    if entry.agent is None:
        draft = launch.draft(entry.command or "", cast(RunOptions, options))
    else:
        work, own = launching.prepare(entry.agent, entry.prompt or "", parent=parent, project=project_agents, **options)
        draft = launch.draft(work, own)
    machine = this_machine()
    if draft.head.queue == machine.queue:
        _check_directory(Path(os.fsdecode(draft.spec.cwd)))
    if draft.workspace:
        Project.around(Path(os.fsdecode(draft.spec.cwd))).check()
    launch.check_fit(broker, draft)
    draft.spec.env_file = environment.hand_over(broker, draft.head.queue, extra.get("host_shell")) or ""
    launch.seal_env(broker, draft)
    now = broker.run(SERVER_TIME)
    plan = SchedulePlan(
        id=schedule_id,
        name=draft.head.name,
        scope=scope,
        when=str(timing),
        command=None if entry.agent else draft.about.command,
        agent=entry.agent,
        prompt=draft.about.command if entry.agent else None,
        session=session,
        queue=draft.head.queue or "",
        cwd=draft.about.cwd,
        user=machine.user,
        host=machine.host,
        created_at=now,
    )
    profile = msgspec.json.encode(Profile(user=machine.user, host=machine.host, cwd=plan.cwd))
    stored = msgspec.msgpack.encode(Launch(timing, draft, profile))
    # Only this machine can copy its working tree, or know that it trusts a project.
    pinned = machine.id if draft.workspace or scope != "session" else ""
    return store.NewSchedule(plan, stored, timing.next(now, now), draft.spec.env_file, pinned)


def project_entries(file: CronFile) -> dict[str, CronEntry]:
    """By the id of each one's schedule."""
    return {_stable_id(file.project, "task " + entry.key): entry for entry in file.entries}


def _check_directory(path: Path) -> None:
    """Now, since nobody may be watching when the first run fails."""
    if not os.path.isdir(path):
        raise BadInput(f"there is no directory {str(path)!r} to run in; make it, or give another cwd")


def _stable_id(project: Path, key: str) -> str:
    return "c" + digest(this_machine().id, str(project), key)[:14]


def _entry(command: launch.Command | None, fields: dict[str, Any]) -> CronEntry:
    words = command if command is None or isinstance(command, str) else [os.fspath(word) for word in command]
    if fields.get("cwd"):
        fields["cwd"] = os.fspath(fields["cwd"])
    return CronEntry(command=words, **fields)
