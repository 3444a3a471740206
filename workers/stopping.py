"""Ends a run's processes: all of them at a stop, and otherwise those that its main process left behind."""

import os

from pitasks.machine.helpers import Helpers
from pitasks.machine.liveness import start_tick, start_time
from pitasks.machine.processes import Target
from pitasks.records.text import some_of
from pitasks.workers.run_context import RunContext


async def stop_processes(run: RunContext) -> None:
    """Returns when they are gone or given up on."""
    child = run.child
    if not child.pid or child.left_nothing:
        return
    # A wrapper holds the output for as long as any process under it lives.
    if not (run.stopped or child.outputs or (not child.wrapper and run.worker.orphans.may_include(run.mark))):
        return
    target = _to_stop(run)
    run.helpers = target.helpers
    await _until_done(run, target)
    run.helpers = None
    if target.keeps_daemons:
        child.let_go()
    leftovers = [name for process, name in target.signalled.items() if process not in target.wrappers]
    if leftovers and not run.stopped:
        advice = " (<<option:keep_daemons>> leaves them running)" * (not run.state.subagent)
        run.notes.append(f"stopped leftover processes: {some_of(leftovers, 8)}" + advice)
    if target.survivors:
        run.notes.append(f"these processes could not be stopped: {some_of(target.survivors, 8)}")
    while child.status is None and not target.survivors:
        await run.changed


def target_of(run: RunContext) -> Target:
    child, main = run.child, run.child.process
    not_before = start_tick((main and main.start) or start_time(os.getpid()))
    return Target(run.mark, main=main, session=child.pid, not_before=not_before, wrapper=child.wrapper)


def _to_stop(run: RunContext) -> Target:
    child, target = run.child, target_of(run)
    target.add_outputs(() if child.terminal else child.outputs)
    if run.stopped:
        target.kill_after, target.give_up_after = run.grace, run.grace + 5
    else:
        # A moment's delay lets a helper that has just been forked take up its input.
        target.term_after, target.kill_after, target.give_up_after = 0.1, 1.0, 1.6
        target.helpers, target.keeps_daemons = Helpers(child.stdin_name), run.spec.keep_daemons
    return target


async def _until_done(run: RunContext, target: Target) -> None:
    stopper, is_done = run.worker.stopper, False

    def on_done() -> None:
        nonlocal is_done
        is_done = True
        run.changed.notify()

    stopper.add(target, lambda: run.worker.loop.call_soon_threadsafe(on_done))
    while not is_done:
        await run.changed
        if run.stopped:  # Nothing is spared any longer.
            target.helpers, target.keeps_daemons = None, False
        stopper.look_again()
