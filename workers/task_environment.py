"""The environment that a task sees."""

import os
from functools import lru_cache

import msgspec

from pitasks.broker import settings
from pitasks.broker.errors import Refused
from pitasks.broker.identity import this_machine
from pitasks.broker.records import Spec, State
from pitasks.workers.options import Options

_BASE = (b"PATH", b"HOME", b"USER", b"LOGNAME", b"SHELL", b"LANG", b"LANGUAGE", b"TZ", b"TMPDIR", b"PITASKS_MACHINE")
_BASE_PREFIXES = (b"LC_", b"XDG_")
# Output shows as it is printed, and nothing stops to ask.
_DEFAULTS = {b"PYTHONUNBUFFERED": b"1", b"GIT_TERMINAL_PROMPT": b"0"}
_decode = msgspec.msgpack.Decoder(dict[bytes, bytes]).decode


class Environments:
    def __init__(self, options: Options) -> None:
        self._machine = this_machine().id
        passed = {*_BASE, *map(os.fsencode, options.pass_env)}
        base = {name: value for name, value in os.environb.items() if name in passed or name.startswith(_BASE_PREFIXES)}
        home = {b"PITASKS_HOME": bytes(settings.state_dir())} if os.environ.get("PITASKS_HOME") else {}
        self._base = {**_DEFAULTS, **base, **home}
        # Never with its password. With the private broker no URL is set, so that a task can restart it.
        self._url = {} if options.embedded else {b"PITASKS_URL": os.fsencode(str(options.address))}

    def for_task(self, state: State, spec: Spec, own_values: bytes | None) -> dict[bytes, bytes]:
        is_from_here = spec.env_file and spec.machine == self._machine
        return {
            **(_handed_over(spec.env_file) if is_from_here else self._base),
            **self._url,
            b"PITASKS_SESSION": state.session.encode(),
            b"PITASKS_INCARNATION": state.incarnation.encode(),
            b"PWD": spec.cwd,
            **(_decode(own_values) if own_values else {}),
            b"PITASKS_TASK": state.id.encode(),
        }


@lru_cache(maxsize=8)
def _handed_over(path: str) -> dict[bytes, bytes]:
    try:
        with open(path, "rb") as file:
            handed = _decode(file.read())
    except (OSError, msgspec.DecodeError) as error:
        raise Refused(f"the launcher's environment can't be read from {path} ({error}); launch it again") from None
    handed.pop(b"PITASKS_DAEMON", None)
    return {**_DEFAULTS, **handed}
