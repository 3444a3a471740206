"""Starts a model's task through its host's own shell, with what that runs first, such as a snapshot of .bashrc."""

import os

from pitasks.machine.spawn import shell_argv
from pitasks.workers.run_context import RunContext, stage


@stage(when=lambda run: run.inherited.shell)
def host_shell(run: RunContext) -> None:
    shell, line = run.inherited.shell, run.spec.line
    if shell and (shell.prelude or shell.argv):
        script = os.fsencode(shell.prelude + "\n") if shell.prelude else b""
        start = list(map(os.fsencode, shell.argv)) or shell_argv(b"", run.environment)[:-1]
        run.argv = [*start, script + line] if line else [*start, script + b'exec "$@"', b"sh", *run.argv]
