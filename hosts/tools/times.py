"""Some hosts' own shells take a time limit in milliseconds, so models give ours the same. A bare number is seconds."""

from typing import Any

from pitasks.records.durations import format_duration
from pitasks.tasks.options import FOR_COMMANDS, Duration

_TIMES = {name for name, option in FOR_COMMANDS.items() if option.type == Duration} | {"every"}
_HOUR, _DAY = 3600, 86400
_LEAST_IN_DOUBT, _LEAST_MILLISECONDS = 1000, 10_000


def read_times(given: Any) -> list[str]:
    """Turns the arguments that look like milliseconds into seconds. Returns how each doubtful one was read."""
    notes = []
    for name in sorted(_TIMES.intersection(given.__struct_fields__)):
        text = str(getattr(given, name)).strip().removesuffix(".0")
        if not (text.isascii() and text.isdigit() and len(text) < 16 and (number := int(text)) >= _LEAST_IN_DOUBT):
            continue
        is_whole_hours = number % _HOUR == 0 and number <= _DAY
        if number >= _LEAST_MILLISECONDS and number % 1000 == 0 and not is_whole_hours:
            setattr(given, name, number / 1000)
            read = f'milliseconds: {format_duration(number / 1000)}. For seconds, give "{number}s"'
            notes.append(f"`{name}` {number} was read as {read}.")
        elif not is_whole_hours:
            notes.append(f"`{name}` {number} was read as seconds: {format_duration(number)}.")
    return notes
