"""Amounts of resources, as people type and read them: `cpu=4,mem=8G,gpu=1`."""

import math
import re
from collections.abc import Mapping
from typing import TypeAlias

from pitasks.records.errors import BadInput
from pitasks.records.text import one_line

PRIORITIES: dict[str, int] = {"high": 1, "normal": 0, "low": -1}
# By name. Memory is in bytes.
Amounts: TypeAlias = dict[str, int]

_SPELLINGS = {"cpus": "cpu", "cores": "cpu", "gpus": "gpu", "memory": "mem", "ram": "mem"}
_UNITS = "KMGT"
_LEAST_MEMORY = 2**20
# Lua keeps 14 digits.
_MOST = 10**14 - 1
_MOST_NAMES = 16


def parse_amounts(given: str | Mapping[str, int | str], what: str) -> Amounts:
    """A name by itself means 1."""
    if isinstance(given, str):
        words = re.sub(r"\s*=\s*", "=", given).split(",")
        pairs = [(word.partition("=")[0], word.partition("=")[2] if "=" in word else "1") for word in words if word]
    else:
        pairs = [(str(name), str(amount)) for name, amount in given.items()]
    amounts: Amounts = {}
    for typed, amount in pairs:
        name = _SPELLINGS.get(typed.strip().lower(), typed.strip().lower())
        if not re.fullmatch(r"[a-z][a-z0-9_.-]{0,39}", name):
            raise BadInput(f"bad {what} {one_line(typed, 40)!r}: write it like cpu=4,mem=8G,gpu=1")
        if name in amounts:
            raise BadInput(f"bad {what}: {name} is given twice")
        amounts[name] = parse_memory(amount, f"{what} mem") if name == "mem" else _count(amount, f"{what} {name}")
    if len(amounts) > _MOST_NAMES:
        raise BadInput(f"bad {what}: it names {len(amounts)} resources, and the limit is {_MOST_NAMES}")
    return amounts


def _count(amount: str, what: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", amount.strip()):
        raise BadInput(f"bad {what} {one_line(amount, 40)!r}: give a whole number, and put commas between resources")
    return int(amount)


def parse_memory(value: str | int, what: str) -> int:
    """Bytes, from a number of them or from text such as `512M` or `1.5 GiB`. Each unit is 1,024 of the last."""
    found = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]*)?|\.[0-9]+) ?(?:([KMGT])I?)?B?", str(value).strip().upper())
    size = math.ceil(float(found[1]) * 1024 ** (_UNITS.index(found[2]) + 1 if found[2] else 0)) if found else -1
    if not (size == 0 or _LEAST_MEMORY <= size <= _MOST):
        raise BadInput(f"bad {what} {one_line(str(value), 40)!r}: give 1M or more, with a unit, such as 512M or 8G")
    return size


def format_memory(size: float) -> str:
    """`512M`, `7.6G`."""
    power = min(max(0, (int(size).bit_length() - 1) // 10), len(_UNITS))
    number = size / 1024**power
    return f"{round(number, 1 if number < 100 else 0):g}" + (_UNITS[power - 1] if power else "")


def format_amounts(amounts: Mapping[str, int]) -> str:
    return ",".join(f"{name}={format_memory(count) if name == 'mem' else count}" for name, count in amounts.items())


def stored_needs(amounts: Mapping[str, int]) -> str | None:
    """As a task's state has them: the same needs are always the same text."""
    return ",".join(f"{name}={count}" for name, count in sorted(amounts.items()) if count) or None


def is_stored_form(needs: str | None) -> bool:
    try:
        return needs == stored_needs(parse_amounts(needs or "", "needs"))
    except BadInput:
        return False


def describe_needs(stored: str) -> str:
    return format_amounts(parse_amounts(stored, "needs"))
