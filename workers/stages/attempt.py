"""--retries: tells the task which attempt this is. The broker decides whether there is another."""

from pitasks.records.attempts import ATTEMPT_VARIABLE
from pitasks.workers.run_context import RunContext, stage


@stage(when=lambda run: run.state.retries)
def attempt(run: RunContext) -> None:
    run.environment[ATTEMPT_VARIABLE.encode()] = b"%d" % run.attempt
