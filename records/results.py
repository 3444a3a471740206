"""What a task looks like to users: its record, and its result."""

from typing import Any, Literal, Self

import msgspec
from msgspec import Struct

from pitasks.records.errors import PitasksError
from pitasks.records.items import Tally
from pitasks.records.states import KILL_LABEL, Origin, OutcomeKind, Reason, Status

Kind = Literal["shell-task", "subagent"]
LaunchedBy = Literal["tool-call", "nested-call", "command"]
Intent = Literal["steer", "followUp", "nextTurn"]


class Outcome(Struct, frozen=True):
    kind: OutcomeKind
    reason: Reason


class Goal(Struct, frozen=True):
    """The owner that a launch names. The receiver asks the session's current owner to admit its result."""

    id: str
    epoch: int


class Head(Struct, kw_only=True, rename="camel"):
    """The part of a record that is fixed at launch."""

    id: str
    kind: Kind
    tool_call_id: str | None = None
    launched_by: LaunchedBy
    name: str = ""
    agent: str | None = None
    delivers: bool
    triggers_run: bool
    persistent: bool
    wake_capable: bool
    user: str | None = None
    queue: str | None = None


class Record(Head, kw_only=True):
    """One entry of the service list."""

    status: Status
    outcome: Outcome | None = None
    seq: int | None = None
    host: str | None = None
    created_at: int | None = None
    started_at: int | None = None
    ended_at: int | None = None
    # Only a map has it.
    item_count: int | None = None
    # While its worker is out of touch.
    unreachable_since: int | None = None
    # How a lost task really ended, if its worker has since said.
    late_outcome: Outcome | None = None

    @property
    def state(self) -> str:
        """The word that people see: `queued`, `running`, `unreachable`, or how it ended."""
        if self.outcome:
            return self.outcome.reason
        return "queued" if self.started_at is None else "unreachable" if self.unreachable_since else "running"


class Usage(Struct, kw_only=True, rename="camel"):
    """What a subagent used. `cost` is in US dollars, and None where its program reports none."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    turns: int = 0
    context_tokens: int | None = None
    context_window: int | None = None
    model: str | None = None
    cost: float | None = None


class AttemptResult(Struct, kw_only=True, rename="camel"):
    """How one run of a task with `--retries` ended."""

    number: int
    reason: Reason
    host: str | None = None
    started_at: int | None = None
    ended_at: int | None = None
    exit_code: int | None = None
    signal: int | None = None
    error: str | None = None

    def __str__(self) -> str:
        if self.reason == "failed" and not self.error and (self.signal or self.exit_code is not None):
            return f"signal {self.signal}" if self.signal else f"exit code {self.exit_code}"
        return self.reason


class TestCounts(Struct):
    """From the JUnit reports among a task's outputs. `failures` names the first few."""

    passed: int = 0
    failed: int = 0
    skipped: int = 0
    failures: list[str] = []


class Result(Record, kw_only=True):
    """A record and how the task ended. While it runs, `outcome` is None and `output` is the output so far."""

    exit_code: int | None = None
    signal: int | None = None
    kill_origin: Origin | None = None
    error: str | None = None
    note: str | None = None
    output: str = ""
    dropped_bytes: int = 0
    # If `output` is not all of it: the lines that best stand for the log, each with its number.
    highlights: list[tuple[int, str]] | None = None
    usage: Usage | None = None
    denied: list[str] | None = None
    extra: dict[str, Any] | None = None
    # In seconds, and the bytes of its largest process, unless that was too small to tell from its worker.
    cpu_time: float | None = None
    peak_memory: int | None = None
    # Once it has been tried again: each attempt that has ended.
    attempts: list[AttemptResult] | None = None
    # For a map, whose `output` lists its failures.
    items: Tally | None = None
    # With `late_outcome`: its exit code, its output and so on.
    late_ending: "Ending | None" = None
    # For a task in a workspace: how many files its patch has, and the first of its outputs.
    changed_files: int | None = None
    outputs: list[str] | None = None
    tests: TestCounts | None = None
    # Set as it is delivered on its launcher's machine: the project's files that have changed since the launch.
    changed_since: list[str] | None = None

    @property
    def ok(self) -> bool:
        return self.outcome is not None and self.outcome.reason == "completed"

    def check(self) -> Self:
        """Returns it if the task completed, and otherwise raises `TaskFailed`."""
        if not self.ok:
            raise TaskFailed(self)
        return self

    @property
    def exit_status(self) -> int:
        """The code that a shell should see. Only a completed task gives 0."""
        reason = self.outcome.reason if self.outcome else None
        if reason == "completed":
            return 0
        if reason in ("timed-out", "idle"):
            return 124
        if self.signal and reason != "lost":
            return 128 + self.signal
        if reason == "lost" or (self.exit_code is None and not (reason == "failed" and self.usage)):
            return 125
        return self.exit_code or (1 if reason == "failed" else 143)


class TaskFailed(PitasksError):
    """A task did not complete, as its `result` says. The end of its output is a note, which a traceback shows."""

    def __init__(self, result: Result) -> None:
        super().__init__()
        code = None if result.items or result.exit_code is None else f"exit code {result.exit_code}"
        facts = filter(
            None, [result.state, code, result.signal and f"signal {result.signal}", result.items, result.error]
        )
        self.result = result
        self.cause = f"task {result.id} ({result.name}) did not complete: {', '.join(map(str, facts))}"
        self.args = (self.cause,)
        if output := result.output.strip("\n"):
            self.add_note("\n".join(output.split("\n")[-20:]))

    def __reduce__(self) -> tuple[type[Self], tuple[Result]]:
        return type(self), (self.result,)


class Ending(Struct, kw_only=True, rename="camel", omit_defaults=True):
    """What a worker adds to a record to make it a result."""

    output: str = ""
    exit_code: int | None = None
    signal: int | None = None
    kill_origin: Origin | None = None
    error: str | None = None
    note: str | None = None
    dropped_bytes: int = 0
    highlights: list[tuple[int, str]] | None = None
    usage: Usage | None = None
    denied: list[str] | None = None
    extra: dict[str, Any] | None = None
    cpu_time: float | None = None
    peak_memory: int | None = None
    items: Tally | None = None
    changed_files: int | None = None
    outputs: list[str] | None = None
    tests: TestCounts | None = None


decode_record = msgspec.json.Decoder(Record).decode
_decode_result = msgspec.json.Decoder(tuple[Result, Ending | None]).decode


def decode_result(stored: bytes) -> Result:
    """From the pair of a record and its ending, if it has one."""
    result, ending = _decode_result(stored)
    for name in Ending.__struct_fields__ if ending else ():
        setattr(result, name, getattr(ending, name))
    if result.attempts and result.outcome and result.started_at:
        facts = {name: getattr(result, name) for name in AttemptResult.__struct_fields__[2:]}
        result.attempts.append(AttemptResult(number=len(result.attempts) + 1, reason=result.outcome.reason, **facts))
    if result.items:
        result.output = result.items.report(result.id)
    if result.kill_origin:
        result.output = KILL_LABEL[result.kill_origin] + ("\n" + result.output if result.output else "")
    return result


def as_it_really_ended(result: Result) -> Result | None:
    """For a lost task whose outcome arrived late."""
    if not (result.late_outcome and result.late_ending):
        return None
    facts = msgspec.structs.asdict(result.late_ending) | {"kill_origin": None}
    return msgspec.structs.replace(result, **facts, outcome=result.late_outcome, late_outcome=None, late_ending=None)


def own_output(result: Result) -> str:
    """The output without the line that says who killed the task."""
    return result.output.partition("\n")[2] if result.kill_origin else result.output


_ONLY_WHERE_SET = (
    *("toolCallId", "usage", "denied", "highlights", "extra", "attempts", "itemCount", "items"),
    *("unreachableSince", "lateOutcome", "lateEnding", "changedFiles", "outputs", "tests", "changedSince"),
)


def as_json(value: object) -> Any:
    """Plain JSON values with the public field names. A record has no `toolCallId` or `usage` where none applies."""
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    plain = msgspec.to_builtins(value)
    if isinstance(value, Head):
        for name in _ONLY_WHERE_SET:
            if plain.get(name, "") is None and not (name == "usage" and value.kind == "subagent"):
                del plain[name]
    return plain
