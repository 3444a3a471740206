"""What this machine has for tasks, and how much of its memory is free."""

import contextlib
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from pitasks.machine import linux, settings
from pitasks.machine.files import read_or_empty
from pitasks.records.errors import BadInput
from pitasks.records.resources import Amounts, parse_amounts, parse_memory

VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"
_MOST_GPUS = 1024
_DRIVER_SECONDS = 20


class Stock(NamedTuple):
    amounts: Amounts
    gpus: list[str]


def given_resources(typed: str | None = None) -> Amounts:
    """From `--has`, or else the setting."""
    return parse_amounts(settings.setting("has", typed) or "", "has")


def memory_kept_free(typed: str | None = None) -> int | None:
    return parse_memory(size, "keep-free") if (size := settings.setting("keep_free", typed)) else None


def take_stock(given: Mapping[str, int]) -> Stock:
    """What is `given` stands in for what would be detected."""
    gpus = _gpus(given.get("gpu"))
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if given.get("cpu") == 0:
        raise BadInput("a worker needs a CPU; give cpu=1 or more")
    amounts = {"cpu": cpus, "mem": total_memory(), **given, "gpu": len(gpus)}
    return Stock({name: amount for name, amount in amounts.items() if amount}, gpus)


def _gpus(count: int | None) -> list[str]:
    """As CUDA names them. It reads that variable only as far as its first entry that is no device, such as -1."""
    if VISIBLE_GPUS not in os.environ:
        if (count or 0) > _MOST_GPUS:
            raise BadInput(f"gpu={count} is more than a machine has; the limit is {_MOST_GPUS:,}")
        return _installed_gpus() if count is None else list(map(str, range(count)))
    listed = re.match(r"(?: *(?:[0-9]+|(?:GPU|MIG)-[\w/-]+) *(?:,|$))*", os.environ[VISIBLE_GPUS])
    visible = list(dict.fromkeys(listed[0].replace(",", " ").split() if listed else ()))
    if (count or 0) > len(visible):
        raise BadInput(f"gpu={count} is more than the {len(visible)} that {VISIBLE_GPUS} lists; change one of them")
    return visible[:count]


def _installed_gpus() -> list[str]:
    if program := shutil.which("nvidia-smi"):
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            done = subprocess.run([program, "-L"], input=b"", capture_output=True, timeout=_DRIVER_SECONDS, check=False)
            return re.findall(r"^GPU (\d+):", done.stdout.decode(errors="replace"), re.MULTILINE)
    return []


def total_memory() -> int:
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *(most for _, most in _memory_quotas())])


def free_memory() -> int:
    """What new programs could have without swapping, which takes in caches."""
    if not linux.IS_LINUX:
        import psutil

        return int(psutil.virtual_memory().available)
    free = [1024 * _figure("/proc/meminfo", "MemAvailable:") or total_memory()]  # A sandbox may hide the file.
    for group, most in _memory_quotas():
        caches = sum(_figure(f"{group}/memory.stat", name) for name in ("active_file", "inactive_file"))
        free.append(most - _figure(f"{group}/memory.current", "") + caches)
    return max(0, min(free))


def _memory_quotas() -> Iterator[tuple[Path, int]]:
    """A container has less than its machine."""
    for group in linux.own_cgroups():
        if most := _figure(f"{group}/memory.max", ""):
            yield group, most


def _figure(path: str, name: str) -> int:
    found = re.search(rb"^%s *(\d+)" % name.encode(), read_or_empty(path), re.MULTILINE)
    return int(found[1]) if found else 0
