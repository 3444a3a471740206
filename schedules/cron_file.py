"""A schedule as a person describes it, and a project's `.pi/cron/crons.json`, which is a list of them."""

import json
from collections import Counter
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from pitasks.machine.files import read_project_file, write_atomically
from pitasks.machine.identity import digest
from pitasks.policy import trust
from pitasks.records.durations import parse_duration
from pitasks.records.errors import BadInput
from pitasks.schedules import timing
from pitasks.tasks.options import FOR_COMMANDS, FOR_SCHEDULES, FOR_SUBAGENTS, VALUE_TYPES, check_types

RELATIVE_PATH = Path(".pi", "cron", "crons.json")


def _with_launch_options(entry: type) -> type:
    fields = [(name, VALUE_TYPES[option.type].json | None, None) for name, option in FOR_SCHEDULES.items()]
    return msgspec.defstruct(entry.__name__, fields, bases=(entry,), module=__name__, kw_only=True)


@_with_launch_options
class CronEntry(Struct, kw_only=True, rename="camel", omit_defaults=True, forbid_unknown_fields=True):
    """An unknown key is refused: a misspelt `timeout` or a hopeful `enabled` must not be quietly ignored."""

    name: str | None = None
    description: str | None = None
    every: str | float | None = None
    at: str | None = None
    cron: str | None = None
    timezone: str | None = None
    command: str | list[str] | None = None
    agent: str | None = None
    prompt: str | None = None
    cwd: str | None = None

    @property
    def key(self) -> str:
        """What tells it from the rest of its file, and stays the same when others are added or removed."""
        try:
            encoded = msgspec.json.encode(self)
        except UnicodeError:
            raise BadInput("a project's schedule must be valid Unicode text; put the command in a script") from None
        return self.name or digest(encoded)

    def timing(self) -> timing.Timing:
        if sum(given is not None for given in (self.every, self.at, self.cron)) != 1:
            raise BadInput("a schedule needs exactly one of every (an interval), at (a daily time) and cron")
        if self.every is not None:
            if self.timezone is not None:
                raise BadInput("a time zone is only for at and cron; an interval is the same everywhere")
            return timing.every(parse_duration(self.every, what="interval"))
        if self.at is not None:
            return timing.daily(self.at, self.timezone)
        return timing.cron(self.cron or "", self.timezone)

    def options(self) -> dict[str, Any]:
        """What its launch is given, besides the command or the agent and prompt."""
        if (self.command is None) == (self.agent is None):
            raise BadInput("a schedule needs either a command, or an agent and a prompt")
        own, other = (FOR_COMMANDS, "an agent") if self.agent is None else (FOR_SUBAGENTS, "a command")
        given = {name: value for name in FOR_SCHEDULES if (value := getattr(self, name)) is not None}
        stray_prompt = ["prompt"] if self.agent is None and self.prompt is not None else []
        if misplaced := stray_prompt + [name for name in given if name not in own]:
            raise BadInput(f"{misplaced[0]} is only for a schedule of {other}")
        check_types(given, own)
        return {name: value.lower() if own[name].any_case else value for name, value in given.items()}


class _File(Struct, forbid_unknown_fields=True):
    version: Literal[1]
    tasks: list[CronEntry]


class CronFile:
    """The file as it stood when this was made. One that is absent has no content and no entries."""

    def __init__(self, project: Path) -> None:
        self.project, self.path = project, project / RELATIVE_PATH
        try:
            self.content = read_project_file(self.path)
            self.entries = _distinct(_parse(self.content)) if self.content is not None else []
        except (OSError, ValueError, RecursionError) as error:
            raise BadInput(f"can't use {self.path}: {getattr(error, 'strerror', None) or error}") from None

    def write(self, entries: list[CronEntry]) -> None:
        content = msgspec.json.format(msgspec.json.encode(_File(1, _distinct(entries))), indent=2) + b"\n"
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self.path, content)
        except OSError as error:
            raise BadInput(f"can't write {self.path}: {error.strerror}") from None
        self.content, self.entries = content, entries

    def is_trusted(self) -> bool:
        return trust.is_trusted(self.project, self.path, self.content or b"")

    def accept(self) -> None:
        trust.accept(self.project, self.path, self.content or b"")


def _parse(content: bytes) -> list[CronEntry]:
    try:
        plain = json.loads(content, object_pairs_hook=_without_repeats, parse_constant=_not_a_number)
        return msgspec.convert(plain, _File).tasks
    except (json.JSONDecodeError, UnicodeError) as error:
        raise ValueError(f"it is not strict JSON in UTF-8 (no comments or trailing commas): {error}") from None
    except msgspec.ValidationError as error:
        keys = ", ".join(field.encode_name for field in msgspec.structs.fields(CronEntry))
        hint = f"a task's keys are {keys}" if "tasks[" in str(error) else 'it should be {"version": 1, "tasks": […]}'
        raise ValueError(f"{error}; {hint}") from None


def _distinct(entries: list[CronEntry]) -> list[CronEntry]:
    first: dict[str, int] = {}
    for number, entry in enumerate(entries, 1):
        if first.setdefault(entry.key, number) != number:
            alike = f"are both named {entry.name[:80]!r}" if entry.name else "are the same"
            raise BadInput(f"the project's tasks {first[entry.key]} and {number} {alike}; give each a name of its own")
    return entries


def _not_a_number(word: str) -> None:
    raise ValueError(f"{word} is not a number; give one, or leave the key out")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # Whoever reviews the file might read the first `command`, and the last would run.
    if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"the key {repeated[0]!r} appears twice in one object")
    return dict(pairs)
