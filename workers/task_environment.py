"""The environment that a task sees."""

import os
import shlex
from functools import lru_cache
from typing import NamedTuple

import msgspec

from pitasks.broker.stored import Spec, TaskState
from pitasks.machine import daemons, settings
from pitasks.machine.context import Context, decode_context
from pitasks.machine.editors import EDITOR_VARIABLES, NO_TERMINAL, needs_terminal
from pitasks.machine.identity import this_machine
from pitasks.records.attempts import ATTEMPT_VARIABLE
from pitasks.records.errors import Refused
from pitasks.records.shell import HostShell
from pitasks.tasks.environment import CONTEXT, SHELL
from pitasks.workers.options import Options

# For a task with no terminal: output shows as it is printed, and nothing stops to ask.
_DEFAULTS = {b"PYTHONUNBUFFERED": b"1", b"GIT_TERMINAL_PROMPT": b"0"}
_decode = msgspec.msgpack.Decoder(dict[bytes, bytes]).decode


class Inheritance(NamedTuple):
    """What a task has from its launcher or, if that is elsewhere, from its worker."""

    variables: dict[bytes, bytes]
    context: Context | None
    shell: HostShell | None = None


class Environments:
    def __init__(self, options: Options) -> None:
        self._machine = this_machine().id
        names = [name for name in os.environ if daemons.is_basic(name) or name in options.pass_env]
        base = {name: os.environb[name] for name in map(os.fsencode, names)}
        home = {b"PITASKS_HOME": bytes(settings.state_dir())} if os.environ.get("PITASKS_HOME") else {}
        self._base = [Inheritance(_fitted({**base, **home}, has_terminal), None) for has_terminal in (False, True)]
        # Never with its password. With the private broker no URL is set, so that a task can restart it.
        self._url = {} if options.embedded else {b"PITASKS_URL": os.fsencode(str(options.address))}

    def inherited(self, spec: Spec) -> Inheritance:
        is_handed_over = spec.env_file and spec.machine == self._machine
        return _handed_over(spec.env_file, spec.tty) if is_handed_over else self._base[spec.tty]

    def for_task(
        self, inherited: Inheritance, state: TaskState, spec: Spec, own_values: bytes | None
    ) -> dict[bytes, bytes]:
        return {
            **inherited.variables,
            **self._url,
            b"PITASKS_SESSION": state.session.encode(),
            b"PITASKS_INCARNATION": state.incarnation.encode(),
            b"PWD": spec.cwd,
            **((dict if spec.tty else _without_editors)(_decode(own_values)) if own_values else {}),
            b"PITASKS_TASK": state.id.encode(),
        }


@lru_cache(maxsize=8)
def _handed_over(path: str, has_terminal: bool) -> Inheritance:
    try:
        with open(path, "rb") as file:
            handed = _decode(file.read())
    except (OSError, msgspec.DecodeError) as error:
        raise Refused(f"the launcher's environment can't be read from {path} ({error}); launch it again") from None
    handed.pop(b"PITASKS_DAEMON", None)
    handed.pop(ATTEMPT_VARIABLE.encode(), None)
    context, shell = handed.pop(CONTEXT, None), handed.pop(SHELL, None)
    return Inheritance(
        _fitted(handed, has_terminal),
        decode_context(context) if context else None,
        msgspec.json.decode(shell, type=HostShell) if shell else None,
    )


def _fitted(variables: dict[bytes, bytes], has_terminal: bool) -> dict[bytes, bytes]:
    if not has_terminal:
        return _without_editors({**_DEFAULTS, **variables})
    kept = {name: value for name, value in variables.items() if name not in (b"COLUMNS", b"LINES")}
    return kept | {b"TERM": b"xterm-256color"}  # Its launcher's describes another terminal, or none.


def _without_editors(variables: dict[bytes, bytes]) -> dict[bytes, bytes]:
    """An editor that needs a terminal would wait for ever, so one that says so and fails takes its place."""
    for name in EDITOR_VARIABLES:
        if needs_terminal(os.fsdecode(variables.get(name, b"")).split()):
            script = f'echo "pitasks: ${{0}} opens an editor, and {NO_TERMINAL}" >&2; exit 1'
            variables[name] = shlex.join(["/bin/sh", "-c", script, name.decode()]).encode()
    return variables
