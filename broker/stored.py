"""Everything that Redis keeps of a task or a message, field by field. A test holds the scripts to these names."""

from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from pitasks.broker import keys
from pitasks.machine.liveness import Process
from pitasks.records.errors import Refused
from pitasks.records.items import Quoting
from pitasks.records.results import AttemptResult, Head, Intent
from pitasks.records.sandbox import Sandbox
from pitasks.records.states import Origin, Phase, Reason

# take: reserve the results. look: reserve nothing. -ready: a task's ready line counts as its result.
# -watch: so do its watch lines. follow: look, and wake at new output too. So does -follow.
WaitMode = Literal[
    "take", "take-ready", "take-watch", "look", "look-ready", "look-watch", "follow", "take-follow", "look-follow"
]
DeliveryState = Literal["waiting", "held", "submitted", "withheld", "rejected", "uncertain", "undecodable"]
Slot = Literal["own", "shell", "agent"]
T = TypeVar("T")

HASH_FIELDS = {
    # `env` has its --env values until it starts, `progress` its usage so far, and `answer` the reply to its ping.
    # A map has the `template` of its items, and its first `failures`. A lost task may have a `late` ending.
    keys.TASK: ("state", "spec", "about", "env", "progress", "ending", "answer", "template", "failures", "late"),
    # `left` names the tasks that the last incarnation never heard of, and `chain` the peer mail of late.
    # See lua/lib/close.lua for `closing` and `leaving`, and owners.py for `doubtedBy:`, which ends in a boot's id.
    keys.SESSION: (
        *("incarnation", "state", "owner", "machine", "info", "openedAt", "cost"),
        *("left", "chain", "closing", "leaving", "doubtedBy:"),
    ),
    # `beat` counts the renewals of its lease. `own`, `shell` and `agent` are the slots in use.
    # As of its last claim, `idle` names the queues that it has room for, and `left` says whether it left tasks there.
    # `load` and `free` memory are its machine's, which may be `short` of that.
    # While it is `unreachable`, `notices` has the messages that say so, with their sessions.
    keys.WORKER: (
        *("plan", "link", "beat", "draining", "trouble", "own", "shell", "agent"),
        *("idle", "left", "load", "free", "short", "unreachable", "notices"),
    ),
    # See lua/lib/schedules.lua.
    keys.SCHEDULE: (
        *("plan", "launch", "timing", "user", "scope", "envFile", "machine", "keepers", "owned", "quitting"),
        *("due", "verdict", "restingSince", "last", "runs", "skips", "error"),
    ),
}


class Spec(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """What a worker needs to run a task. Paths and arguments are bytes, as the system has them.

    A worker refuses a field that it doesn't know, since running the task without it could do harm.
    """

    line: bytes | None = None
    argv: list[bytes] | None = None
    cwd: bytes
    machine: str
    env_file: str | None = None
    timeout: float | None = None
    idle_timeout: float | None = None
    stdin: bool = False
    input: bytes = b""
    ready: str | None = None
    ready_port: int | None = None
    ready_timeout: float | None = None
    watch: str | None = None
    split: bool = False
    # Its launcher reads all of its output, and sets the pace.
    piped: bool = False
    tty: bool = False
    guarded: bool = False
    workspace: bytes | None = None
    setup: bytes | None = None
    # Patterns from the project's root, and the tasks whose patches and outputs go over its snapshot, first to last.
    outputs: list[str] = []
    sources: list[str] = []
    agent: bytes | None = None
    keep_daemons: bool = False
    max_memory: int | None = None
    # The process that feeds its stdin, which ends with that process.
    feeder: Process | None = None
    # It gets only what all of them allow.
    sandboxes: list[Sandbox] = []
    # For a map: how each `{}` takes an item, and the number of shards.
    quotings: list[list[Quoting] | None] = []
    shards: int = 0


def read_spec(stored: bytes | None, kind: type[T]) -> T:
    """A spec, or a part that is packed inside one."""
    try:
        return msgspec.msgpack.decode(stored or b"", type=kind)
    except msgspec.ValidationError as error:
        raise Refused(f"this worker doesn't know all that the task asks for ({error})", "upgrade it") from None


class About(Struct, omit_defaults=True):
    """What people want to see of a launch, kept after its spec has gone."""

    command: str = ""
    cwd: str = ""
    # A fingerprint of its host's sandbox, if it was launched in that.
    sandbox: str = ""
    # Each of its sandboxes, in words.
    confined_to: list[str] = []
    # For `rerun`: its options, and whether its command is an argv. Where `command` or `cwd` is not exact, `exact` has
    # the directory and then each word, spelt as an item is.
    options: dict[str, object] = {}
    is_argv: bool | None = None
    exact: list[str] = []
    # A confined task launched it, so none of this need be true.
    is_from_sandbox: bool = False


class Stop(Struct, omit_defaults=True):
    reason: Reason
    origin: Origin | None = None
    why: str | None = None


class Attempt(Struct, kw_only=True, rename="camel", omit_defaults=True):
    """One run of a task, on one worker."""

    number: int = 1
    worker: str
    # The worker whose slot it uses, if that one handed it on.
    claimed_by: str | None = None
    host: str
    machine: str
    started_at: str
    slot: Slot | None = None
    # The devices that it has to itself.
    gpus: list[str] | None = None
    log_dir: str
    has_log: bool = False
    out_size: int = 0
    err_size: int = 0
    order_size: int = 0
    # The output is short and plain, so the result's copy serves as the log.
    log_in_result: bool = False
    # While its worker is out of touch, past its lease.
    unreachable_since: str | None = None


class EarlierAttempt(AttemptResult, kw_only=True):
    """One that was followed by another. Its times have 13 digits, which Lua keeps."""

    attempt: Attempt


class MapPlan(Struct, kw_only=True, rename="camel", omit_defaults=True):
    total: int
    shards: int = 0
    jobs: int | None = None
    max_fails: int | None = None
    # When its first item did.
    started_at: str | None = None


class TaskState(Head, kw_only=True, omit_defaults=True):
    """A task's state. Times and `seq` are text, which Lua can't round."""

    user: str
    queue: str
    session: str
    # Its result message, as JSON, until that is sent.
    envelope: str | None = None
    parent: str | None = None
    map: MapPlan | None = None
    # Its place in its queue: 1 is high and -1 low; the resources that it needs, as `cpu=4,gpu=1`; and the workers or
    # machines that are ready for it, which count as less loaded.
    priority: int = 0
    needs: str | None = None
    prefers: list[str] | None = None
    # How many more attempts it may have after its first.
    retries: int = 0
    detach: bool = False
    stdin: bool = False
    has_workspace: bool = False
    max_cost: float | None = None
    # The file that holds its launcher's environment, while it needs that.
    env_file: str | None = None

    # The rest is written by the scripts.
    phase: Phase
    incarnation: str = ""
    seq: str = ""
    created_at: str = ""
    attempt: Attempt | None = None
    earlier: list[EarlierAttempt] | None = None
    stop: Stop | None = None
    reason: Reason | None = None
    ended_at: str | None = None
    # How it really ended, if that was heard only after it was lost.
    late_reason: Reason | None = None
    # Its session: has placed its result; no longer lists it; is closing, and waits for it.
    heard: bool = False
    unlisted: bool = False
    closing: bool = False
    waiters: dict[str, WaitMode] | None = None
    # Other tasks: how many it waits to start after, and how many it may wait for while it runs.
    blockers: int = 0
    has_dependents: bool = False
    children: int = 0
    awaited_by: list[str] | None = None
    # An item of a map: that map's id, its number from 1, and whether its start queues more. Its `name` is its text.
    group: str | None = None
    item: int = 0
    feeds: bool = False
    # Input: the latest requests' ids, and how many inputs its worker has taken.
    has_input: bool = False
    inputs: str = ""
    inputs_gone: int = 0
    input_bytes: int = 0
    # Events: its latest watch message and ping, and the reservation that waits for the ping's answer.
    ready: bool = False
    event: str | None = None
    ping: str | None = None
    asker: str | None = None
    # Its tree of subagents: the first of them, how many that one has launched, and US dollars spent.
    root: str | None = None
    depth: int = 0
    launches: int = 0
    cost: float | None = None
    tree_cost: float | None = None

    @property
    def subagent(self) -> bool:
        return self.kind == "subagent"

    @property
    def attempt_number(self) -> int:
        return self.attempt.number if self.attempt else 1

    @property
    def worker(self) -> str | None:
        return self.attempt.worker if self.attempt else None


class Progress(Struct):
    """How far a message has got."""

    # Its place in the session's stream.
    entry: str
    role: Literal["result", "ready", "watch", "ping", "unreachable"] | None = None
    task: str | None = None
    state: DeliveryState = "waiting"
    why: str | None = None
    drops: int = 0
    intent: Intent | None = None
    # For peer mail.
    sender: str | None = None
    hops: int | None = None
    # The wait whose reply stands for it.
    reply: str | None = None
    # Never stored. A look sets it where a wait has the message.
    reserved: bool = False
