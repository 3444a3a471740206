"""Checks a launch and turns it into what the broker stores."""

import contextlib
import os
import shlex
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias

import msgspec

from pitasks.broker import tasks
from pitasks.broker.connection import Broker
from pitasks.broker.fleet import queue_name
from pitasks.broker.requests import pair
from pitasks.broker.rq_jobs import new_job
from pitasks.broker.sessions import Caller
from pitasks.broker.stored import About, MapPlan, Spec, TaskState
from pitasks.machine.identity import digest, this_machine
from pitasks.machine.liveness import Process
from pitasks.machine.patterns import compile_pattern
from pitasks.policy.sandbox.presets import preset
from pitasks.policy.sandbox.resolving import with_real_paths
from pitasks.policy.sandbox.wording import describe
from pitasks.records import limits
from pitasks.records.durations import parse_duration
from pitasks.records.errors import BadInput, PitasksError, Refused, UnknownTask
from pitasks.records.items import Quoting, spelt
from pitasks.records.results import Head, LaunchedBy, Record
from pitasks.records.sandbox import Sandbox
from pitasks.records.setup import SetupRequest
from pitasks.records.shell import HostShell
from pitasks.records.text import encodable, one_line
from pitasks.relay.messages import Envelope
from pitasks.tasks import environment
from pitasks.tasks.options import FOR_COMMANDS, HasId, RunOptions, awaits_readiness, check_types, of_type, patterns_of
from pitasks.tasks.remembering import remembered

Command: TypeAlias = str | Sequence[str | os.PathLike[str]]
_ABOUT_CHARACTERS = 4096
_NO_SETUP = SetupRequest()


class LaunchContext(Protocol):
    """The little that a launch needs to know of the session that makes it."""

    broker: Broker
    caller: Caller
    profile: bytes
    parent: str | None
    default_queue: str | None


class Launched(NamedTuple):
    record: Record
    is_served: bool  # whether a worker surely serves its queue, and could fit it


class Subagent(NamedTuple):
    """What a subagent's launch adds. `payload` reaches its worker as `spec.agent`."""

    agent: str
    prompt: str
    payload: bytes
    max_cost: float | None = None
    steerable: bool = False
    # Those that are settled in its plan.
    options: Mapping[str, object] = {}


class Mapped(NamedTuple):
    """What a map's launch adds: see mapping.py."""

    command: Command
    quotings: list[list[Quoting] | None]
    plan: MapPlan
    items: bytes


Work: TypeAlias = Command | Subagent | Mapped


class Draft(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """A checked launch that has no id or session yet. It can be stored, and submitted more than once.

    While `spec.env_file` is None, the task gets the environment of the process that submits it.
    """

    head: Head
    spec: Spec
    about: About
    envelope: Envelope
    env: dict[bytes, bytes] | None
    detach: bool
    takes_input: bool
    max_cost: float | None
    workspace: bool
    fingerprint: str
    fresh: bool = False
    setup: SetupRequest = _NO_SETUP
    priority: int = 0
    needs: str | None = None
    retries: int = 0
    map: MapPlan | None = None
    items: bytes = b""


def check(context: LaunchContext, work: Work, options: RunOptions) -> tuple[Draft, Sequence[str]]:
    """The launch, and the tasks that it waits for. Nothing is stored yet."""
    if (source := options.get("from_")) == "":  # As from a failed launch's `$(…)`. It would run in the real tree.
        raise BadInput("<<option:from_>> is empty", "give a task's id or name")
    if source:
        options = {**options, "workspace": True}
    checked = draft(work, options, context.default_queue)
    after = whole_ids(context, given) if (given := options.get("after")) else ()
    if after:
        checked.about.options["after"] = after
    if source:
        checked.about.options["from_"] = source = whole_ids(context, source)[0]
        checked.setup, after = msgspec.structs.replace(checked.setup, source=source), [*after, source]
    check_fit(context.broker, checked)
    return checked, after


def start(context: LaunchContext, work: Work, options: RunOptions) -> Launched:
    checked, after = check(context, work, options)
    key = options.get("key")
    if shell := options.get("host_shell"):
        checked.spec.env_file = environment.hand_over(context.broker, checked.head.queue, shell)
    seal_env(context.broker, checked)
    broker, caller = context.broker, context.caller
    if not (ports := options.get("forward")):
        launched = submit(broker, caller, context.profile, checked, key=key, after=after, parent=context.parent)
    else:
        from pitasks.tasks import forwarding

        if checked.map or key:
            raise BadInput("<<option:forward>> is for one new task, so not for a map or a <<option:key>>", "drop one")
        with forwarding.at_launch(broker, ports, checked.spec, checked.head.queue or "") as serve:
            launched = submit(broker, caller, context.profile, checked, after=after, parent=context.parent)
            serve(launched.record.id)
    return launched._replace(is_served=False) if checked.needs else launched


def check_fit(broker: Broker, launch: Draft) -> None:
    if launch.needs:
        from pitasks.tasks import placement

        placement.refuse_if_too_large(broker, launch.head.queue or "", launch.needs)


def seal_env(broker: Broker, launch: Draft) -> None:
    """Once, before it is first stored."""
    if launch.env:
        from pitasks.broker import sealing  # Its library is slow to import.

        launch.env = sealing.seal_variables(broker, launch.head.queue or "", launch.env)


def whole_ids(context: LaunchContext, which: str | HasId | Iterable[str | HasId]) -> list[str]:
    """Of tasks, of whole ids from any session, and of prefixes that only one of this session's tasks has."""
    several = [which] if isinstance(which, str) or not isinstance(which, Iterable) else list(which)
    typed = [one for one in several if isinstance(one, str)]
    found = tasks.resolve(context.broker, context.caller.session, typed) if typed else {}
    return [found[one] if isinstance(one, str) else one.id for one in several]


def draft(work: Work, options: RunOptions, default_queue: str | None = None) -> Draft:
    if isinstance(work, Mapped):
        return _as_map(draft(work.command, options, default_queue), work)
    check_types(options, FOR_COMMANDS)
    subagent = work if isinstance(work, Subagent) else None
    machine, on = this_machine(), options.get("on") or default_queue
    queue = queue_name(on) if on else machine.queue
    spec = _spec(options, machine.id, is_elsewhere=queue != machine.queue and not options.get("workspace"))
    spec.sandboxes = _sandboxes(options, spec.cwd, is_subagent=bool(subagent))
    if spec.ready_port and not all(sandbox.network for sandbox in spec.sandboxes):
        raise BadInput("its sandbox has no network, so nothing could reach its port", "use <<option:ready>> instead")
    text = _add_work(spec, work)
    head = _head(options, subagent, text, queue, machine.user)
    envelope, env = _envelope(options, head), _env(options.get("env"))
    launch = Draft(
        head=head,
        spec=spec,
        about=_about(spec, text, {**subagent.options, **options} if subagent else options),
        envelope=envelope,
        env=env,
        detach=bool(options.get("detach")),
        takes_input=subagent.steerable if subagent else spec.stdin,
        max_cost=subagent.max_cost if subagent else None,
        workspace=bool(options.get("workspace")),
        fresh=bool(options.get("fresh")),
        fingerprint=digest(head.agent or "", text) if options.get("key") else "-",
        setup=_setup_request(options),
    )
    if options.get("priority") or options.get("needs") or options.get("retries") or options.get("max_memory"):
        from pitasks.tasks import placement  # Most launches have no use for it.

        launch.priority, launch.needs, launch.retries, spec.max_memory = placement.checked(options)
    return launch


def _setup_request(options: RunOptions) -> SetupRequest:
    if not options.get("workspace"):
        for name in ("fresh", "include", "output"):
            if options.get(name):
                raise BadInput(f"<<option:{name}>> is for a task in a workspace", "add <<option:workspace>>")
        return _NO_SETUP
    active = active_virtualenv(options.get("host_shell"))
    return SetupRequest(
        patterns_of(options, "include"), active, options.get("host_permits"), patterns_of(options, "output")
    )


def active_virtualenv(shell: HostShell | None) -> bytes:
    return os.fsencode(((shell and shell.variables) or os.environ).get("VIRTUAL_ENV", ""))


def _as_map(launch: Draft, work: Mapped) -> Draft:
    if len(launch.spec.input) > limits.COMMAND_BYTES:
        raise BadInput("each item gets a copy of a map's input, so its limit is 100 KiB", "put it in a file")
    launch.spec.quotings, launch.spec.shards = work.quotings, work.plan.shards
    launch.map, launch.items = work.plan, work.items
    if launch.head.persistent and not work.plan.jobs:  # None is meant to end, so none may wait for another.
        launch.map = msgspec.structs.replace(work.plan, jobs=work.plan.total or 1)
    if launch.fingerprint != "-":
        launch.fingerprint = digest(launch.fingerprint, work.items)
    return launch


def _about(spec: Spec, text: str, options: Mapping[str, Any]) -> About:
    cwd = os.fsdecode(spec.cwd)
    about = About(
        encodable(text[:_ABOUT_CHARACTERS]),
        encodable(cwd),
        fingerprint(options.get("host_sandbox")),
        [encodable(describe(sandbox)) for sandbox in spec.sandboxes],
        remembered(options),
        spec.argv is not None,
    )
    if about.command != text or about.cwd != cwd:
        words = spec.argv or [spec.line or text.encode(errors="replace")]
        about.exact = list(map(spelt, [spec.cwd, *words] if len(words[0]) <= limits.COMMAND_BYTES else [spec.cwd]))
    return about


def submit(
    broker: Broker,
    caller: Caller,
    profile: bytes,
    launch: Draft,
    *,
    key: str | None = None,
    after: Sequence[str] = (),
    parent: str | None = None,
) -> Launched:
    """`profile` describes the session if this launch is what brings it into being."""
    task_id = tasks.new_task_id(subagent=launch.head.kind == "subagent", is_map=bool(launch.map))
    launch.head.id = launch.envelope.task_id = task_id
    state = TaskState(
        **msgspec.structs.asdict(launch.head),
        phase="queued",
        session=caller.session,
        envelope=msgspec.json.encode(launch.envelope).decode(),
        parent=parent,
        map=launch.map,
        detach=launch.detach,
        stdin=launch.takes_input,
        has_workspace=launch.workspace,
        max_cost=launch.max_cost,
        priority=launch.priority,
        needs=launch.needs,
        retries=launch.retries,
    )

    def store() -> tuple[Record, bool]:
        if launch.spec.env_file is None:
            launch.spec.env_file = environment.hand_over(broker, state.queue)
        state.env_file = launch.spec.env_file or None
        request = tasks.launch(
            caller=caller,
            profile=profile,
            state=state,
            spec=launch.spec,
            about=launch.about,
            job=new_job(task_id),
            env=launch.env or None,
            key=digest(caller.session, key) if key else None,
            fingerprint=launch.fingerprint,
            after=list(dict.fromkeys(after)),
        )
        if launch.map:
            from pitasks.broker import maps  # Most launches have no use for it.

            return broker.run(pair(maps.storing_items(task_id, launch.items), request))[1]
        return broker.run(request)

    if not launch.workspace:
        if parent and launch.detach:
            from pitasks.workspaces import guests  # Most launches have no use for it.

            guests.admit(task_id, launch.spec.cwd)
        return Launched(*store())
    from pitasks.tasks import sandboxed_copies, setup  # These are slow to import, and few launches need them.
    from pitasks.workspaces import launches, sending

    spec = launch.spec
    if spec.sandboxes:
        sandboxed_copies.check_launch(spec)
    began_ns, origin = time.time_ns(), setup.origin_of(broker, spec, launch.setup)
    leave_out = setup.prepare(broker, task_id, spec, launch.setup, state.queue, launch.env or ())
    try:
        if spec.sandboxes:
            sandboxed_copies.check_files(spec, leave_out)
        spec.workspace, warm, taken = sending.prepare(
            broker,
            task_id,
            origin.snapshot if origin else Path(os.fsdecode(spec.cwd)),
            state.queue,
            leave_out=leave_out,
            sandboxes=spec.sandboxes,
            fresh=launch.fresh,
        )
    except PitasksError:
        if spec.setup:  # Its includes may have been sent.
            sending.discard(broker, task_id)
        raise
    state.prefers, spec.sources = warm or None, origin.sources if origin else []
    launches.remember(task_id, origin or launches.Launch(taken, leave_out, began_ns, is_awaited=spec.piped))
    try:
        record, is_served = store()
    except (Refused, UnknownTask):
        sending.discard(broker, task_id)
        raise
    if record.id != task_id or record.outcome:
        sending.discard(broker, task_id)
    return Launched(record, is_served)


def _add_work(spec: Spec, work: Command | Subagent) -> str:
    """Returns the command or prompt as one text."""
    if isinstance(work, Subagent):
        spec.agent = work.payload
        return work.prompt
    words = words_of(work)
    if isinstance(work, str):
        spec.line = words[0]
        return work
    spec.argv = words
    return shlex.join(map(os.fsdecode, words))


def words_of(work: Command) -> list[bytes]:
    """An argv's words, or a line as the only one."""
    if isinstance(work, bytes) or not isinstance(work, Iterable):
        raise BadInput(f"the command is {of_type(work)}; give a line as a str, or a list of arguments")
    given = [work] if isinstance(work, str) else list(work)
    for number, word in enumerate(given):
        if not isinstance(word, str | bytes | os.PathLike):
            raise BadInput(f"argument {number} of the command is {of_type(word)}; give each as a str or a path")
    words = list(map(os.fsencode, given))
    if not words or not words[0].strip():
        raise BadInput("the command is empty", "<<action:give a command>>")
    size = sum(map(len, words))
    if size > limits.COMMAND_BYTES:
        raise BadInput(f"the command is {size:,} bytes and the limit is 100 KiB; put it in a script and run that")
    if b"\0" in b"".join(words):
        raise BadInput("the command holds a NUL byte, which no program can be given; remove it")
    return words


def _spec(options: RunOptions, machine: str, *, is_elsewhere: bool) -> Spec:
    timeout, idle_timeout = options.get("timeout"), options.get("idle_timeout")
    ready, watch = options.get("ready"), options.get("watch")
    for option, pattern in (("<<option:ready>>", ready), ("<<option:watch>>", watch)):
        if pattern is not None:
            compile_pattern(pattern, option)
    port, ready_timeout = options.get("ready_port"), options.get("ready_timeout")
    if port is not None and (isinstance(port, bool) or not 0 < port < 65536):
        raise BadInput(f"bad <<option:ready_port>> {port}", "give a port from 1 to 65535")
    if ready_timeout is not None and not awaits_readiness(options):
        fix = "give <<option:ready>> or <<option:ready_port>>"
        raise BadInput("<<option:ready_timeout>> needs a sign to wait for", fix)
    return Spec(
        cwd=directory(options.get("cwd"), is_elsewhere=is_elsewhere),
        machine=machine,
        timeout=None if timeout is None else parse_duration(timeout, what="timeout"),
        idle_timeout=None if idle_timeout is None else parse_duration(idle_timeout, what="idle timeout"),
        stdin=bool(options.get("stdin") or options.get("tty")),
        input=_input(options),
        ready=ready,
        ready_port=port,
        ready_timeout=None if ready_timeout is None else parse_duration(ready_timeout, what="ready timeout"),
        watch=watch,
        split=bool(options.get("split")) and not options.get("tty"),
        piped=bool(options.get("piped")),
        tty=bool(options.get("tty")),
        guarded=bool(options.get("guarded")),
        keep_daemons=bool(options.get("keep_daemons")),
        feeder=Process.of(os.getpid()) if options.get("feeds_stdin") else None,
    )


def _input(options: RunOptions) -> bytes:
    if not (given := options.get("input")):
        return b""
    if options.get("stdin"):
        raise BadInput("input= ends the task's stdin, and stdin=True keeps it open", "give one of the two")
    data = os.fsencode(given)
    if len(data) > limits.INPUT_BYTES:
        raise BadInput(f"the input is {len(data):,} bytes and the limit is 8 MiB", "send it in parts with stdin=True")
    return data


def _sandboxes(options: RunOptions, cwd: bytes, *, is_subagent: bool) -> list[Sandbox]:
    network = options.get("network") in (None, True)
    asked = preset(options.get("sandbox"), network, os.fsdecode(cwd), is_subagent=is_subagent)
    sandboxes = [sandbox for sandbox in (options.get("host_sandbox"), asked) if sandbox]
    return list(map(with_real_paths, sandboxes)) if options.get("workspace") else sandboxes


def fingerprint(sandbox: Sandbox | None) -> str:
    return digest(msgspec.json.encode(sandbox)) if sandbox else ""


def directory(chosen: str | os.PathLike[str] | None, *, is_elsewhere: bool = False) -> bytes:
    """For a task that may run elsewhere, a `~` is left for its worker."""
    path = os.fsencode(chosen or "")
    if b"\0" in path:
        raise BadInput("the directory's name holds a NUL byte; remove it")
    expanded = os.path.expanduser(path)
    if is_elsewhere and path.startswith(b"~"):
        return path
    try:
        if os.path.isabs(expanded) or b".." in path.split(b"/"):
            return os.path.abspath(expanded)
        return os.path.normpath(os.path.join(_current_directory(), path)) if path else _current_directory()
    except FileNotFoundError:
        raise BadInput("the current directory no longer exists", "move to another, or give <<option:cwd>>") from None


def _current_directory() -> bytes:
    """By the name that the shell has for it, which may lead through a link."""
    actual, named = os.getcwdb(), os.environb.get(b"PWD", b"")
    with contextlib.suppress(OSError):
        if named != actual and os.path.isabs(named) and os.path.samefile(named, actual):
            return named
    return actual


def _head(options: RunOptions, subagent: Subagent | None, text: str, queue: str, user: str) -> Head:
    call_id = options.get("tool_call_id")
    launched_by: LaunchedBy = "command" if call_id is None else "tool-call"
    if options.get("parent_tool_call_id") is not None:
        launched_by = "nested-call"
    delivers, wake = options.get("notify") is not False, options.get("wake")
    if wake and not delivers:
        raise BadInput("<<option:wake>> needs a result to wake the session with", "drop it or <<option:no_notify>>")
    wakes = delivers and (bool(subagent) or launched_by != "command" if wake is None else bool(wake))
    wakes = wakes and options.get("intent") != "nextTurn"
    persistent = bool(options.get("persistent"))
    return Head(
        id="",
        kind="subagent" if subagent else "shell-task",
        tool_call_id=call_id,
        launched_by=launched_by,
        name=one_line(options.get("name") or (subagent.agent if subagent else text)),
        agent=subagent.agent if subagent else None,
        delivers=delivers,
        triggers_run=wakes,
        persistent=persistent,
        wake_capable=wakes and not persistent,
        user=user,
        queue=queue,
    )


def _envelope(options: RunOptions, head: Head) -> Envelope:
    if options.get("intent") not in (None, "steer", "followUp", "nextTurn"):
        raise BadInput(f"bad intent {options.get('intent')!r}: use steer, followUp or nextTurn")
    return Envelope(
        type="subagent_result" if head.kind == "subagent" else "background-task-notification",
        intent=options.get("intent") or ("steer" if head.triggers_run else "nextTurn"),
        wake=head.triggers_run,
        goal=options.get("goal"),
    )


def _env(values: Mapping[str, str] | None) -> dict[bytes, bytes] | None:
    if not values:
        return None
    for name, value in values.items():
        if not (isinstance(name, str) and isinstance(value, str)):
            what, wrong = (f"value of {name[:40]!r}", value) if isinstance(name, str) else ("name of one", name)
            raise BadInput(f"environment variables are text, and the {what} is {of_type(wrong)}", "give a str")
        if not name or "=" in name or "\0" in name + value:
            raise BadInput(f"bad environment variable {name[:40]!r}: give a name without '=', and text without NUL")
    return {os.fsencode(name): os.fsencode(value) for name, value in values.items()}
