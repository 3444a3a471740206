"""A shell task: a line for bash, or an exact argv."""

from pitasks.machine.spawn import shell_argv, without_assignments
from pitasks.workers.run_context import RunContext, stage


@stage(when=lambda run: run.spec.agent is None)
def shell(run: RunContext) -> None:
    spec, environment = run.spec, run.environment
    run.argv = without_assignments(spec.argv, environment) if spec.argv else shell_argv(spec.line or b"", environment)
