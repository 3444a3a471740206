"""A task with `--retries` may be run several times. Each run is an attempt, numbered from 1."""

ATTEMPT_VARIABLE = "PITASKS_ATTEMPT"
# Far apart, since the ids of a map's items are next to each other.
_STRIDE = 0x9E3779B97F4A7


def run_id(task_id: str, attempt: int) -> str:
    """What marks one attempt's processes and folders, so that clearing up after it never touches the next."""
    if attempt == 1:
        return task_id
    return f"{task_id[0]}{(int(task_id[1:], 16) + attempt * _STRIDE) % 16**14:014x}"
