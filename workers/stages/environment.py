"""Gives a task its environment, and its directory as this machine spells it."""

import os

from pitasks.workers.run_context import RunContext, stage


@stage()
def environment(run: RunContext) -> None:
    run.inherited = run.worker.environments.inherited(run.spec)
    run.environment = run.worker.environments.for_task(run.inherited, run.state, run.spec, run.own_env)
    if run.cwd.startswith(b"~"):
        run.cwd = run.environment[b"PWD"] = os.path.expanduser(run.cwd)
