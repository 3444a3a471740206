"""Python's `input=`: the task's stdin is that, and then ends."""

from pitasks.workers.run_context import RunContext, stage


@stage(when=lambda run: run.spec.input)
def given_input(run: RunContext) -> None:
    run.has_stdin = True
    run.receive_input(run.spec.input)
    run.receive_input(b"")
