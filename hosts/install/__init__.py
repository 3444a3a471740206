"""Sets an agent program up to use pitasks, or undoes that. The user's other settings stay as they are."""

from importlib import import_module
from pathlib import Path

from pitasks.broker.errors import BadInput

HOSTS = ("pi", "claude", "codex")


def install(host: str, *, remove: bool = False) -> list[Path]:
    """Returns the files that changed. If one of the host's files can't be read, none is changed."""
    if host not in HOSTS:
        raise BadInput(f"unknown host {host!r}; choose from {', '.join(HOSTS)}")
    changed: list[Path] = import_module(f"{__name__}.{host}").apply(remove)
    return changed
