"""Durations as people type and read them."""

import math
import re

from pitasks.broker.errors import BadInput

_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_NUMBER = r"(\d+(?:\.\d*)?|\.\d+)"
_PART = _NUMBER + r"\s*(ms|[dhms])\s*"


def parse_duration(value: str | float, *, what: str = "duration", allow_zero: bool = False) -> float:
    """Seconds, from a number or from text such as `90`, `0.5`, `90s`, `5m` or `1h30m`."""
    seconds = _read(value.strip().lower()) if isinstance(value, str) else float(value)
    if not math.isfinite(seconds) or seconds < 0 or (seconds == 0 and not allow_zero):
        raise BadInput(f"bad {what} {value!r}: give a positive time such as 90, 0.5, 90s, 5m or 1h30m")
    return seconds


def _read(text: str) -> float:
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if re.fullmatch(f"(?:{_PART})+", text):
        return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, text))
    return math.nan


def format_duration(seconds: float) -> str:
    """The two largest units: `0.4s`, `12s`, `5m3s`, `1h30m`."""
    if seconds < 10:
        return f"{round(seconds, 3 if seconds < 0.01 else 2 if seconds < 1 else 1):g}s"
    rest, parts = int(seconds), list[str]()
    for unit in "dhms":
        count, rest = divmod(rest, int(_SECONDS[unit]))
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2])
