"""What is kept of a launch's options, so that `rerun` can make it again."""

import os
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

from pitasks.records.text import encodable
from pitasks.tasks.options import FOR_COMMANDS, FOR_SUBAGENTS

# A record has the directory and the queue. A key would give the first task again.
_KEPT = {name for name, option in (FOR_COMMANDS | FOR_SUBAGENTS).items() if option.help} - {"cwd", "on", "key", "after"}
_KEPT |= {"split", "host_sandbox", "input"}


def remembered(options: Mapping[str, Any]) -> dict[str, object]:
    """Variables and input may be secret, so all that is kept is that they were given."""
    return {
        name: list(value) if name == "env" else name == "input" or _plain(value)
        for name, value in options.items()
        if value is not None and name in _KEPT and value not in ((), {})
    }


def _plain(value: Any) -> object:
    if isinstance(value, str | bytes | os.PathLike):
        return encodable(os.fsdecode(value))
    if isinstance(value, Mapping):
        return {name: _plain(one) for name, one in value.items()}
    if isinstance(value, Iterable):
        return list(map(_plain, value))
    return float(value) if isinstance(value, Real) and not isinstance(value, int) else getattr(value, "id", value)
