"""What each tool takes. Every word here is read by a model on every call, so each must earn its place."""

from collections.abc import Callable, Container
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta

from pitasks.records.errors import BadInput
from pitasks.tasks.options import FOR_COMMANDS, FOR_SUBAGENTS, VALUE_TYPES, Option

Duration = float | str
_MOST_USED = ("cwd", "on", "workspace")
_UNLISTED = Meta(extra_json_schema={"unlisted": True})
T = TypeVar("T", bound="Arguments")


class Arguments(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    pass


def _with_options(table: dict[str, Option], explained: Container[str] = ()) -> Callable[[type], type]:
    """Adds a field for each launch option that models have.

    Those that another tool has `explained` are taken too, but only the most used are in the schema, with no hint.
    """

    def field(name: str, option: Option) -> tuple[str, Any, Any]:
        kind = Literal[option.model_choices] if option.model_choices else VALUE_TYPES[option.type].json
        default = msgspec.field(default=None, name=name.rstrip("_"))  # Only Python can't say `from`.
        if name not in explained:
            return name, Annotated[kind, Meta(description=option.hint)], default
        return name, Annotated[kind, Meta(extra_json_schema={"unlisted": name not in _MOST_USED})], default

    fields = [field(name, option) for name, option in table.items() if option.models]
    return lambda own: msgspec.defstruct(own.__name__, fields, bases=(own,), kw_only=True)


@_with_options(FOR_COMMANDS)
class RunCommand(Arguments):
    command: str | None = None
    items: Annotated[list[str], Meta(description="Run per item, as {}")] = []
    shards: Annotated[int, Meta(description="Run for {} = 1..{total}")] = 0
    jobs: int = 0
    max_fails: int = 0
    rerun: Annotated[str, Meta(description="Id; with failed, only failures")] = ""
    failed: bool = False
    wait: bool = False
    unsandboxed: bool = False


class AgentTask(Arguments):
    agent: str
    task: str


@_with_options(FOR_SUBAGENTS, explained=FOR_COMMANDS)
class Delegate(Arguments):
    agent: str = ""
    task: str = ""
    tasks: list[AgentTask] = []
    chain: Annotated[list[AgentTask], Meta(description="{previous} is the last answer")] = []
    wait: bool = False
    unsandboxed: Annotated[bool, _UNLISTED] = False


class Status(Arguments):
    id: str = ""


class Logs(Arguments):
    id: str
    lines: int = 100
    start: int = 0
    grep: str = ""
    context: int = 0


class Wait(Arguments):
    ids: Annotated[list[str], Meta(description="Default: all pending")] = []
    any: Annotated[bool, Meta(description="Return at the first")] = False
    watch: Annotated[bool, Meta(description="Or at a watch line")] = False
    timeout: Duration | None = None


class Kill(Arguments):
    id: str


class Input(Arguments):
    id: str
    text: str = ""
    keys: Annotated[list[str], Meta(description="Like Ctrl-C, Up")] = []
    close: bool = False


class Take(Arguments):
    id: str
    action: Literal["apply", "get"]
    # The replies name these where they are of use.
    paths: Annotated[list[str], _UNLISTED] = []
    to: Annotated[str, _UNLISTED] = ""
    markers: Annotated[bool, _UNLISTED] = False
    branch: Annotated[str, _UNLISTED] = ""


class Resume(Arguments):
    id: str
    task: str


class Cron(Arguments):
    action: Literal["add", "list", "remove"]
    id: str = ""
    command: str = ""
    agent: str = ""
    task: str = ""
    every: Duration = 0
    at: Annotated[str, Meta(description="Daily, HH:MM")] = ""
    cron: str = ""
    name: str = ""


class Send(Arguments):
    peer: str
    text: str


class Ping(Arguments):
    text: str


def parse(given: object, kind: type[T]) -> T:
    """Forgives the slips that can mean only one thing: a null, a quoted number, one id in place of a list."""
    names = kind.__struct_encode_fields__
    if not isinstance(given, dict):
        raise BadInput("the arguments must be an object")
    values = {name: value for name, value in given.items() if value is not None}
    if "ids" in names and "id" in values and "ids" not in values:
        values["ids"] = values.pop("id")
    for name in ("ids", "after", "include", "output", "paths"):
        if isinstance(values.get(name), str):
            values[name] = [values[name]] if values[name] else []
    if isinstance(values.get("items"), list):
        values["items"] = [str(item) if isinstance(item, int | float) else item for item in values["items"]]
    if values.get("permissions") == "full":
        raise BadInput("only the user can give a subagent full permissions; ask for read or edit")
    try:
        return msgspec.convert(values, kind, strict=False)
    except msgspec.ValidationError as error:
        raise BadInput(f"bad arguments: {error}. This tool takes: {', '.join(names) or 'nothing'}") from None


def schema_of(kind: type[Arguments]) -> dict[str, Any]:
    """Plain JSON Schema that every provider accepts: no references, nulls, titles or defaults."""
    (root,), definitions = msgspec.json.schema_components([kind], ref_template="{name}")
    return _plain(root, definitions)


def _plain(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    if "$ref" in schema:
        return _plain(definitions[schema["$ref"]], definitions)
    plain = {
        key: value for key, value in schema.items() if key not in ("title", "default") and value not in ([], False)
    }
    if "anyOf" in plain:
        choices = [_plain(choice, definitions) for choice in plain.pop("anyOf") if choice != {"type": "null"}]
        plain |= choices[-1]  # A time is offered as text. A number is taken too, and pi turns one into text.
    if "enum" in plain:
        plain["type"] = "string"
    if "items" in plain:
        plain["items"] = _plain(plain["items"], definitions)
    if "properties" in plain:
        required = plain.get("required", [])
        ordered = sorted(plain["properties"].items(), key=lambda field: field[0] not in required)
        plain["properties"] = {name: _plain(field, definitions) for name, field in ordered if not field.get("unlisted")}
    return plain
