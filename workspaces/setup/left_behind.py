"""Tests that need an ignored file may just be skipped without it, so a result says which the copy lacks."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

# What tools make for themselves, which no test needs from the launcher.
_MADE_BY_TOOLS = re.compile(
    r"(?x) __pycache__ | \..*cache.* | node_modules | \.?venv.* | \.(tox|nox|hypothesis|nyc_output|next|turbo|gradle)"
    r"| \.(direnv|idea|vscode|claude|codex|pi|DS_Store|eggs|coverage.*) | _?build | dist | target | coverage(\.xml)?"
    r"| .*\.(py[co]|[oad]|l[oa]|egg-info|log|sw[op]|orig|bak|tmp|tsbuildinfo|gc(da|no)) | .*~"
    r"| package-lock\.json | yarn\.lock | pnpm-lock\.yaml | htmlcov"
)
_SIGNS_OF_SKIPPING = re.compile(r"(?i)(?<!\b0 )\b(skip(ped|ping|s)?|pending)\b(?![:=]? ?0\b)")


def has_skipped_something(output: str) -> bool:
    return bool(_SIGNS_OF_SKIPPING.search(output))


def might_matter(path: bytes) -> bool:
    """A tool's hidden folder may ignore its files by itself, and then they are listed one by one."""
    *folders, name = os.fsdecode(path).rstrip("/").split("/")
    return not any(map(_MADE_BY_TOOLS.fullmatch, [name, *(one for one in folders if one.startswith("."))]))


def missing(ignored: Iterable[bytes], root: Path, excluded: Iterable[str]) -> list[str]:
    """Those of the launcher's ignored paths that the task has not made for itself, nor the project left out."""
    paths = (path for path in map(os.fsdecode, ignored) if not os.path.lexists(root / path))
    return [path for path in paths if not any(Path(path).match(pattern.strip("/")) for pattern in excluded)]
