"""Makes any Python that a task starts import the project from the task's copy, whatever is installed as editable.

A copy has a virtualenv of its own. This is for the interpreters that it has no copy of, such as conda's. It is run by
the project's Python, which may be old, and so imports nothing of pitasks.
"""

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location

_ORIGINAL, _COPY = (os.environ.get(name, "") + "/" for name in ("PITASKS_ORIGINAL", "PITASKS_WORKSPACE"))


def _in_copy(path: str) -> str:
    """An interpreter and its packages stay where they are, even if that is in the project."""
    real = os.path.realpath(path) + "/"
    stays = (_COPY, os.path.realpath(sys.prefix) + "/lib/", os.path.realpath(sys.base_prefix) + "/lib/")
    if not real.startswith(_ORIGINAL) or real.startswith(stays) or "/site-packages/" in real:
        return path
    return os.path.normpath(_COPY + real[len(_ORIGINAL) :])


class _FromTheCopy:
    """Stands in for a finder that an editable install has added."""

    def __init__(self, finder: object) -> None:
        self._finder = finder

    def __getattr__(self, name: str) -> object:
        return getattr(self._finder, name)

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        spec: ModuleSpec | None = self._finder.find_spec(name, path, target)  # type: ignore[attr-defined]
        if spec and spec.origin and os.path.isabs(spec.origin) and _in_copy(spec.origin) != spec.origin:
            moved = _in_copy(spec.origin)
            return spec_from_file_location(name, moved) if os.path.exists(moved) else None
        return spec


def _redirect() -> None:
    sys.path[:] = map(_in_copy, sys.path)
    for place, finder in enumerate(sys.meta_path):
        if "editable" in finder.__module__.lower() and hasattr(finder, "find_spec"):
            sys.meta_path[place] = _FromTheCopy(finder)


def _run_the_one_that_this_hides() -> None:
    here, own = os.path.dirname(__file__), sys.modules.pop(__name__)
    sys.path[:] = [path for path in sys.path if path != here]
    try:
        import_module(__name__)
    except ImportError as error:
        sys.modules[__name__] = own
        if error.name != __name__:
            raise


if __name__ == "sitecustomize":
    if "/" not in (_ORIGINAL, _COPY):
        _redirect()
    _run_the_one_that_this_hides()
