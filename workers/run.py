"""One task on a worker, from its claim to its outcome."""

import asyncio
import time
from contextlib import AsyncExitStack

import msgspec

from pitasks.broker.working import Finished
from pitasks.records.results import Ending
from pitasks.records.states import Reason
from pitasks.records.text import one_line
from pitasks.workers.drivers.shell import shell
from pitasks.workers.drivers.subagent import subagent
from pitasks.workers.drivers.terminal import terminal
from pitasks.workers.highlighting import add_highlights
from pitasks.workers.run_context import RunContext
from pitasks.workers.stages.attempt import attempt
from pitasks.workers.stages.door import door
from pitasks.workers.stages.editor_check import editor_check
from pitasks.workers.stages.environment import environment
from pitasks.workers.stages.given_input import given_input
from pitasks.workers.stages.guard import guard
from pitasks.workers.stages.host_shell import host_shell
from pitasks.workers.stages.idle_limit import idle_limit
from pitasks.workers.stages.includes import fetch_includes, lay_includes, note_left_behind
from pitasks.workers.stages.item import item
from pitasks.workers.stages.launcher_context import launcher_context, note_stricter
from pitasks.workers.stages.memory_limit import memory_limit
from pitasks.workers.stages.needs import needs
from pitasks.workers.stages.outputs import expect_outputs, keep_outputs, lay_sources
from pitasks.workers.stages.own_variables import own_variables
from pitasks.workers.stages.pipe import pipe
from pitasks.workers.stages.sandbox import check_workspace, enter_sandbox, resolve_sandbox
from pitasks.workers.stages.setup import set_up
from pitasks.workers.stages.stdin_feeder import stdin_feeder
from pitasks.workers.stages.time_limit import time_limit
from pitasks.workers.stages.watcher import check_port, watcher
from pitasks.workers.stages.workspace import workspace
from pitasks.workers.stopping import stop_processes
from pitasks.workers.worker_log import log

_encode = msgspec.json.Encoder().encode

# Entered in this order, and left in the reverse.
STAGES = (
    time_limit,
    own_variables,
    environment,
    pipe,
    attempt,
    needs,
    item,
    check_workspace,
    fetch_includes,
    workspace,
    expect_outputs,
    lay_sources,
    lay_includes,
    keep_outputs,
    note_left_behind,
    guard,
    launcher_context,
    note_stricter,
    resolve_sandbox,
    door,
    set_up,
    check_port,
    # One of the drivers sets the argv. A stage that wraps the argv goes after them.
    shell,
    subagent,
    terminal,
    host_shell,
    enter_sandbox,
    # These begin as the process does, so no stage that takes time goes after them.
    idle_limit,
    memory_limit,
    given_input,
    stdin_feeder,
    watcher,
    editor_check,
)


async def execute(run: RunContext) -> Finished:
    """Raises nothing, since every task needs an outcome. It must be started by `start_eagerly`."""
    reason: Reason = "failed"
    ending = run.ending = Ending(output="")
    try:
        async with AsyncExitStack() as entered:
            try:
                for stage in STAGES:
                    if not run.stopped and stage.applies(run) and (manager := stage.begin(run)):
                        await entered.enter_async_context(manager)
                if not run.stopped:
                    run.start_process()
            except Exception as error:
                run.fail_to_start(error)
            while run.child.status is None and not run.stopped:
                await run.changed
            await stop_processes(run)
            run.child.close()
            reason = _conclude(run)
            if ending.dropped_bytes and run.spec.agent is None and not run.spec.split:
                run.log.writers["out"].spill()
                await asyncio.to_thread(add_highlights, ending, run.log, has_failed=reason != "completed")
    except Exception as error:
        log.exception("task %s could not be ended", run.id)
        run.child.close()
        run.notes.append(f"pitasks failed while ending it: {error!r}")
    run.has_ended = True
    run.log.listeners.clear()  # They refer back to the run, which would then wait for the garbage collector.
    ending.note = one_line(run.worded("; ".join(run.notes)), 1000) if run.notes else None
    sizes = run.log.size("out"), run.log.size("err")
    is_in_result = not run.state.retries and run.log.is_all_in(ending.output)
    took_ms = int((time.time() - run.started_at) * 1000)
    return Finished(run.id, reason, msgspec.Raw(_encode(ending)), *sizes, is_in_result, run.attempt, took_ms)


def _conclude(run: RunContext) -> Reason:
    status, stopped, ending = run.child.status, run.stopped, run.ending
    reason: Reason = stopped.reason if stopped else "completed" if status == 0 else "failed"
    if status is not None and reason != "lost" and run.child.has_started:
        ending.exit_code, ending.signal = (status, None) if status >= 0 else (None, -status)
    ending.cpu_time, ending.peak_memory = run.child.cpu_time, run.child.peak_memory
    if stopped:
        ending.kill_origin, ending.error = stopped.origin, stopped.why and one_line(stopped.why, 1000)
    ending.output, ending.dropped_bytes = run.log.excerpt()
    try:
        reason = run.driver.conclude(reason, ending)
    except Exception as error:
        log.exception("task %s could not be concluded", run.id)
        reason, ending.error = "failed", one_line(f"pitasks failed while ending it: {error!r}", 1000)
    return reason
