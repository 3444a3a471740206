"""Launching subagents: one, several at once, a chain, or a saved conversation again."""

import contextlib
import os
import threading
from collections.abc import Sequence
from typing import NamedTuple, Unpack, cast

from pitasks.agents import catalog, child_sessions, dispatch
from pitasks.agents.child_sessions import REVIEW_STATES, ReviewState
from pitasks.agents.dispatch import Parent, Sidecar
from pitasks.agents.plan import PREVIOUS, Plan, encode_plan, make_plan
from pitasks.broker import subagents as store
from pitasks.broker import tasks
from pitasks.machine import settings
from pitasks.records import limits
from pitasks.records.errors import BadInput, PitasksError, Refused
from pitasks.relay import events
from pitasks.tasks import launch
from pitasks.tasks.launch import LaunchContext, Launched
from pitasks.tasks.options import FOR_COMMANDS, FOR_SUBAGENTS, AgentOptions, RunOptions, check_types

PING_SECONDS = 600
_one_ping = threading.Lock()


class Step(NamedTuple):
    agent: str
    task: str


class Skipped(BadInput):
    """The parent's model can't run a subagent unattended, and no sidecar is set. A host shows this as a note."""


def launch_agent(session: LaunchContext, agent: str, prompt: str, options: AgentOptions) -> Launched:
    return _launch(session, _plan(Step(agent, prompt), options), options)


def launch_steps(
    session: LaunchContext, steps: Sequence[Step], chain: bool, sync: bool, parent: Parent | None, options: AgentOptions
) -> tuple[list[Launched], dispatch.Decision]:
    """Either every step is launched, or none runs on."""
    if not 0 < len(steps) <= limits.TREE_LAUNCHES:
        raise BadInput(f"give from 1 to {limits.TREE_LAUNCHES} tasks, not {len(steps)}")
    if options.get("permissions") == "full":
        raise Refused("only a person can grant full permissions; ask for read or edit")
    if chain and PREVIOUS in steps[0].task:
        raise BadInput(f"the first step of a chain has no {PREVIOUS}; remove it")
    decision = _decide([step.agent for step in steps], parent, sync, bool(options.get("fire_and_forget")))
    if decision.mode == "skip":
        return [], decision
    plans = [_plan(step, options, parent, decision.sidecar) for step in steps]
    launched: list[Launched] = []
    try:
        for plan in plans:
            own = options.copy()
            if own.get("key") and len(plans) > 1:
                own["key"] = f"{own['key']}\n{len(launched)}"
            if chain and launched:
                before = own["after"] = launched[-1].record
                plan.previous = before.id if PREVIOUS in plan.prompt else None
            launched.append(_launch(session, plan, own))
    except BaseException:
        with contextlib.suppress(PitasksError):
            why = "another step of the same launch was refused"
            ids = [one.record.id for one in launched]
            tasks.stop(session.broker, ids, origin="task-system", reason="cancelled", why=why)
        raise
    return launched, decision


def prepare(
    agent: str, prompt: str, *, parent: Parent | None = None, project: bool = True, **options: Unpack[AgentOptions]
) -> tuple[launch.Subagent, RunOptions]:
    """For schedules and dreams, which must be async. With `project=False` a project's definitions don't count."""
    decision = _decide([agent], parent, sync=False, must_be_async=True)
    if decision.mode == "skip":
        raise Skipped(decision.note or "")
    plan = _plan(Step(agent, prompt), options, parent, decision.sidecar, project)
    return _work(plan, options), _task_options(plan, options)


def resume(session: LaunchContext, task_id: str, prompt: str, options: AgentOptions) -> Launched:
    [earlier] = launch.whole_ids(session, task_id)
    how = store.resumable(session.broker, earlier)
    if how is None or how.session != session.caller.session:
        raise BadInput(f"task {earlier} saved no conversation in this session; launch with persist_session to resume")
    # Only a person can grant `full`, and that was for one run.
    permissions = "edit" if how.permissions == "full" else how.permissions
    kept = AgentOptions(runner=how.runner, permissions=permissions, max_cost=how.max_cost)
    kept |= AgentOptions(sandbox=how.sandbox, network=how.network)
    options = kept | options | AgentOptions(cwd=os.fsdecode(how.cwd), persist_session=True)
    plan = _plan(Step(how.agent, prompt), options)
    if not options.get("model"):
        plan.provider, plan.model = how.provider, how.model
    plan.must_resume = True
    return _launch(session, plan, options)


def ping(
    session: LaunchContext, text: str, timeout: float = PING_SECONDS, cancelled: threading.Event | None = None
) -> str | None:
    """In a child: wakes the parent with `text`, and returns its answer, or None if none came in time."""
    if not session.parent or not dispatch.is_subagent():
        raise Refused("only a subagent has a caller to ping")
    if not text.strip():
        raise BadInput("the ping is empty; say what you need from your caller")
    own = tasks.look_at(session.broker, session.parent).state
    question = events.question(own, text)
    with _one_ping:  # a task has room for one open question
        return store.ping(session.broker, session.caller.session, own.id, question, timeout, cancelled)


def review_state(session: LaunchContext) -> ReviewState:
    return cast(ReviewState, store.review_state(session.broker, session.caller.session))


def set_review_state(session: LaunchContext, state: str) -> None:
    if state not in REVIEW_STATES:
        raise BadInput(f"the review state {state[:40]!r} is not one of {', '.join(REVIEW_STATES)}")
    store.set_review_state(session.broker, session.caller.session, state)


def note_edit(session: LaunchContext) -> None:
    """The session has changed a file. After a clean review, that calls for a new one."""
    state = review_state(session)
    if (following := child_sessions.after_edit(state)) != state:
        set_review_state(session, following)


def _decide(agents: list[str], parent: Parent | None, sync: bool, must_be_async: bool) -> dispatch.Decision:
    config = settings.config()
    return dispatch.decide(
        parent.provider if parent else None,
        agents,
        sync=sync,
        must_be_async=must_be_async,
        sidecar=Sidecar(config.internal_operations_provider, config.internal_operations_model),
        async_only=dispatch.ASYNC_ONLY if config.async_only_agents is None else config.async_only_agents,
    )


def _plan(
    step: Step,
    options: AgentOptions,
    parent: Parent | None = None,
    sidecar: Sidecar | None = None,
    project: bool = True,
) -> Plan:
    check_types(options, FOR_SUBAGENTS)
    cwd = _directory(options)
    plan = make_plan(catalog.find(step.agent, cwd, project=project), step.task, cwd, options, parent, sidecar)
    if plan.permissions == "full" and dispatch.is_subagent():
        raise Refused("only a person can grant full permissions, and this launch comes from a subagent")
    plan.cost_limited |= bool(os.environ.get("PITASKS_COST_LIMITED"))
    if plan.cost_limited and plan.runner in ("codex", "command"):
        raise Refused(f"this tree has a cost limit, and the {plan.runner} runner reports no cost; use pi or claude")
    if review := options.get("review"):
        review(plan, cwd)
    return plan


def _directory(options: AgentOptions) -> str:
    return os.fsdecode(launch.directory(options.get("cwd")))


def _task_options(plan: Plan, options: AgentOptions) -> RunOptions:
    """The options that are not settled in the plan."""
    common = cast(RunOptions, {name: value for name, value in options.items() if name in FOR_COMMANDS})
    common["workspace"] = plan.workspace  # Its definition may ask for one.
    if options.get("fire_and_forget"):
        common["notify"], common["detach"] = False, True
    return common


def _launch(session: LaunchContext, plan: Plan, options: AgentOptions) -> Launched:
    common = _task_options(plan, options)
    if not _saves(plan, options):
        return launch.start(session, _work(plan, options), common)
    cwd = _directory(options)
    plan.saved = True
    plan.conversation = child_sessions.persistent_id(plan.agent, os.path.realpath(cwd), session.caller.session)
    if child_sessions.is_reviewer(plan.agent) and not plan.must_resume:
        plan.fresh = child_sessions.starts_fresh(plan.agent, review_state(session))
    if not plan.fresh:
        common["on"] = store.holder(session.broker, plan.conversation) or common.get("on")
    launched = launch.start(session, _work(plan, options), common)
    kept = {name: getattr(plan, name) for name in ("agent", "runner", "provider", "model", "permissions", "max_cost")}
    kept |= {"sandbox": options.get("sandbox"), "network": options.get("network")}
    how = store.Resumable(session=session.caller.session, cwd=os.fsencode(cwd), **kept)
    store.set_resumable(session.broker, launched.record.id, how)
    return launched


def _saves(plan: Plan, options: AgentOptions) -> bool:
    cause = "the command runner has none" if plan.runner == "command" else None
    cause = "each workspace is a new directory" if plan.workspace else cause
    if cause and options.get("persist_session"):
        raise BadInput(f"can't save the conversation: {cause}", "leave out <<option:persist_session>>")
    return not cause and bool(options.get("persist_session") or child_sessions.is_reviewer(plan.agent))


def _work(plan: Plan, options: AgentOptions) -> launch.Subagent:
    return launch.Subagent(
        plan.agent, plan.prompt, encode_plan(plan), plan.max_cost, steerable=plan.runner != "command", options=options
    )
