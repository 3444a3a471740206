"""Every launch option, declared once.

A row gives Python its keyword, static type and type check, the command line its flag, the tools their argument, and
crons.json its key. The class that holds the row says whether it is for commands, subagents or both.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Annotated, Any, NamedTuple, Protocol, TypedDict

from pitasks.records.errors import BadInput
from pitasks.records.results import Goal, Intent
from pitasks.records.sandbox import Sandbox
from pitasks.records.setup import Permit
from pitasks.records.shell import HostShell


class HasId(Protocol):
    id: str


Flag = bool | None
Text = str | None
Duration = float | str | None
Whole = int | None
Dollars = float | None
Size = int | str | None
Amounts = str | Mapping[str, int | str] | None
Directory = str | os.PathLike[str] | None
Input = str | bytes | None
Patterns = str | Sequence[str] | None
Ports = int | str | Sequence[int | str] | None
Permits = dict[str, Permit] | None
Variables = Mapping[str, str] | None
# Shown each subagent's plan and directory before anything is launched. It may narrow the plan, or raise.
Review = Callable[[Any, str], None] | None
TaskId = str | HasId | None
TaskIds = str | HasId | Sequence[str | HasId] | None


class ValueType(NamedTuple):
    json: Any  # in a tool's arguments and in crons.json
    python: type | tuple[type, ...]
    wanted: str


VALUE_TYPES: dict[object, ValueType] = {
    Flag: ValueType(bool, int, "True or False"),
    Text: ValueType(str, str, "a str"),
    Duration: ValueType(float | str, (str, Real), "seconds, or a str such as '5m'"),
    Whole: ValueType(int, int, "a whole number"),
    Dollars: ValueType(float, Real, "a number of dollars"),
    Size: ValueType(str, (str, int), "bytes, or a str such as '2G'"),
    Amounts: ValueType(str, (str, Mapping), "a dict such as {'cpu': 4}, or a str such as 'cpu=4,mem=8G'"),
    Directory: ValueType(str, (str, bytes, os.PathLike), "a str or a path"),
    Input: ValueType(None, (str, bytes), "a str or bytes"),
    Variables: ValueType(dict[str, str], Mapping, "a dict of str"),
    Patterns: ValueType(list[str], (str, list, tuple), "a pattern, or a list of them"),
    Ports: ValueType(list[str | int], (int, str, list, tuple), "a port, or a list of them"),
    Permits: ValueType(None, dict, "a dict"),
    TaskId: ValueType(str, object, "a task, or its id"),
    TaskIds: ValueType(list[str], object, "tasks, or their ids"),
    Goal | None: ValueType(None, Goal, "a pitasks.Goal"),
    Sandbox | None: ValueType(None, Sandbox, "a Sandbox"),
    HostShell | None: ValueType(None, HostShell, "a HostShell"),
    Review: ValueType(None, object, "a function"),
    Intent | None: ValueType(None, str, "a str"),
}


class Option(NamedTuple):
    help: str | None  # for people; without it, the command line has no such flag
    hint: str | None = None  # for models, which read it on every call, so most have none
    metavar: str | None = None
    default: bool = False  # of a flag; one that is on by default becomes --no-NAME
    any_case: bool = False
    schedules: bool = True
    models: bool = True
    model_choices: tuple[str, ...] = ()  # if a model may give only some of the values
    type: object = None  # filled in from the row's annotation


_FOR_HOSTS = Option(None, schedules=False, models=False)


# An unnamed entry of crons.json is known by a digest of its keys in this order, so add rows but don't reorder them.
class LaunchOptions(TypedDict, total=False):
    """What every launch takes. None means the default."""

    name: Annotated[Text, Option("What to call it in lists and messages.")]
    cwd: Annotated[Directory, Option("Where to run. Default: here.", metavar="DIR")]
    env: Annotated[Variables, Option("Set a variable; K alone passes yours. Repeatable.", metavar="K=V")]
    on: Annotated[
        Text,
        Option(
            "A host, or a shared queue. Default: PITASKS_ON, else here.",
            "Other host or queue",
            "QUEUE",
            schedules=False,  # A session's schedule takes it apart, as a project's can't have it.
        ),
    ]
    timeout: Annotated[Duration, Option("Stop it this long after it starts: 90, 5m, 1h30m.", "Like 5m", "TIME")]
    idle_timeout: Annotated[Duration, Option("Stop it after this long with no output.", metavar="TIME")]
    detach: Annotated[Flag, Option("Let it run on when its session closes.", "Outlive this session", schedules=False)]
    key: Annotated[Text, Option("A second launch with this key gives the first task.", schedules=False)]
    after: Annotated[
        TaskIds,
        Option(
            "Start once that task has completed, or is ready. Repeatable.",
            "Ids to succeed first",
            "ID",
            schedules=False,
        ),
    ]
    workspace: Annotated[Flag, Option("Run in a copy of this project; see `pitasks apply`.", "Run in a project copy")]
    sandbox: Annotated[
        Text,
        Option(
            "Let it write nothing, or only the project and temp folders.",
            metavar="read-only|workspace",
            any_case=True,
            model_choices=("read-only", "workspace"),
        ),
    ]
    network: Annotated[Flag, Option("Cut it off from the network, loopback included.", default=True)]
    include: Annotated[
        Patterns, Option("Also copy these ignored files to the workspace. Repeatable.", "Ignored files to copy", "GLOB")
    ]
    fresh: Annotated[Flag, Option("Use a new copy, with nothing that earlier runs built.")]
    retries: Annotated[Whole, Option("Try again up to N times if it fails, times out or is lost.", metavar="N")]
    priority: Annotated[
        Text, Option("Its place among the tasks that wait.", metavar="high|normal|low", any_case=True, models=False)
    ]
    needs: Annotated[
        Amounts,
        Option("Wait for these resources, such as cpu=4,mem=8G,gpu=1.", "Like cpu=4,mem=8G,gpu=1", "NAME=N"),
    ]
    max_memory: Annotated[
        Size, Option("Stop it if its processes together use more, such as 2G.", metavar="SIZE", models=False)
    ]
    output: Annotated[
        Patterns, Option("Keep these files of the workspace, for `pitasks get`. Repeatable.", "Files to keep", "GLOB")
    ]
    from_: Annotated[
        TaskId,
        Option(
            "Wait for that task, and start from its workspace and outputs.", "Id to build on", "ID", schedules=False
        ),
    ]
    tool_call_id: Annotated[Text, _FOR_HOSTS]
    parent_tool_call_id: Annotated[Text, _FOR_HOSTS]
    goal: Annotated[Goal | None, _FOR_HOSTS]
    intent: Annotated[Intent | None, _FOR_HOSTS]
    host_sandbox: Annotated[Sandbox | None, _FOR_HOSTS]
    host_shell: Annotated[HostShell | None, _FOR_HOSTS]
    host_permits: Annotated[Permits, _FOR_HOSTS]


class RunOptions(LaunchOptions, total=False):
    persistent: Annotated[
        Flag, Option("A server or watcher: a bare `wait` leaves it out.", "A server or watcher", schedules=False)
    ]
    keep_daemons: Annotated[Flag, Option("Leave running what it starts in the background, such as tmux.")]
    wake: Annotated[Flag, Option("Have the result wake the session's agent.", "false: next turn")]
    notify: Annotated[Flag, Option("Send the session no result.", default=True)]
    stdin: Annotated[
        Flag,
        Option("Keep its stdin open for `pitasks input`. With --wait it gets ours.", "Allow bg_input", schedules=False),
    ]
    ready: Annotated[
        Text,
        Option(
            "Send an event at the first matching line. --wait returns there.",
            "Regex: tell me once",
            "REGEX",
            schedules=False,
        ),
    ]
    ready_port: Annotated[
        Whole, Option("It is ready once this port of its machine has a listener.", metavar="PORT", schedules=False)
    ]
    ready_timeout: Annotated[
        Duration, Option("Fail it if it is not ready after this long.", metavar="TIME", schedules=False)
    ]
    watch: Annotated[
        Text, Option("Send matching lines as events.", "Regex: send me matching lines", "REGEX", schedules=False)
    ]
    tty: Annotated[
        Flag,
        Option(
            "Give it a terminal, for `pitasks attach` and `input`.",
            "For interactive programs",
            schedules=False,
        ),
    ]
    forward: Annotated[
        Ports,
        Option(
            "Bring its port to a loopback port here. Repeatable.",
            "Its ports to bring here",
            "PORT[:LOCAL]",
            schedules=False,
        ),
    ]
    piped: Annotated[Flag, _FOR_HOSTS]  # Have it wait for this process to read its output, as `run --wait` does.
    input: Annotated[Input, _FOR_HOSTS]  # For Python: all that its stdin gets.
    split: Annotated[Flag, _FOR_HOSTS]  # Keep stderr apart from stdout, as `run --wait` does.
    feeds_stdin: Annotated[Flag, _FOR_HOSTS]  # End its stdin when this process ends.
    guarded: Annotated[Flag, _FOR_HOSTS]  # Have a worker on another machine ask the guard again, where the paths are.


class AgentOptions(LaunchOptions, total=False):
    runner: Annotated[
        Text,
        Option(
            "The program. Default: the definition's.",
            metavar="pi|claude|codex|command",
            any_case=True,
            model_choices=("pi", "claude", "codex"),
        ),
    ]
    model: Annotated[Text, Option("The model, as that program names it.")]
    permissions: Annotated[
        Text,
        Option(
            "What it may do. Default: the program's own settings.",
            metavar="read|edit|full",
            any_case=True,
            model_choices=("read", "edit"),
        ),
    ]
    max_cost: Annotated[Dollars, Option("Stop it once it and its children have spent this.", "USD", "DOLLARS")]
    persist_session: Annotated[
        Flag, Option("Save its conversation, and go on with one that is saved.", schedules=False)
    ]
    fire_and_forget: Annotated[Flag, Option("Send no result, and run on when the session closes.")]
    review: Annotated[Review, _FOR_HOSTS]


def _table(rows: type) -> dict[str, Option]:
    return {name: row.__metadata__[0]._replace(type=row.__origin__) for name, row in rows.__annotations__.items()}


FOR_COMMANDS, FOR_SUBAGENTS = _table(RunOptions), _table(AgentOptions)
FOR_SCHEDULES = {name: option for name, option in (FOR_COMMANDS | FOR_SUBAGENTS).items() if option.schedules}


def check_types(given: Mapping[str, object], table: Mapping[str, Option]) -> None:
    for name, value in given.items():
        if name not in table:
            raise TypeError(f"unknown launch option {name!r}")
        _, types, wanted = VALUE_TYPES[table[name].type]
        if value is not None and not isinstance(value, types):
            then = ", and then send the text with task.input()" * (name == "stdin")
            raise BadInput(f"the option {name} is {of_type(value)}", f"give {wanted}{then}")
        if value and table[name].type == TaskId and not (isinstance(value, str) or hasattr(value, "id")):
            raise BadInput(f"the option {name} is {of_type(value)}", f"give {wanted}")
        if value and table[name].type == TaskIds:
            for one in value if isinstance(value, list | tuple | set) else [value]:
                if not (isinstance(one, Iterable if one is value else str) or hasattr(one, "id")):
                    raise BadInput(f"the option {name} holds a value {of_type(one)}", f"give {wanted}")


def awaits_readiness(options: Mapping[str, Any]) -> bool:
    return options.get("ready") is not None or options.get("ready_port") is not None


def patterns_of(options: Mapping[str, Any], name: str) -> tuple[str, ...]:
    given = options.get(name) or ()
    patterns = (given,) if isinstance(given, str) else tuple(given)
    if wrong := [one for one in patterns if not isinstance(one, str)]:
        raise BadInput(f"the option {name} holds a value {of_type(wrong[0])}", "give each pattern as a str")
    return patterns


def of_type(value: object) -> str:
    return f"of type {type(value).__name__}"
