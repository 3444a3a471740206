"""What `pitasks install service` has the system run."""

import os
import sys

from pitasks.machine import settings
from pitasks.machine.user_service import Service
from pitasks.records.errors import BadInput

_SETTINGS = ("PATH", "LANG", "PITASKS_HOME", "PITASKS_MACHINE", "XDG_STATE_HOME", "XDG_CONFIG_HOME", "PYTHONPATH")


def service() -> Service:
    """The private broker or, with a shared one, a worker for this machine's own tasks and schedules."""
    url = settings.config().url
    if settings.setting("url") != url:
        where = settings.folder(os.environ.get("PITASKS_HOME"), "config") / "config.toml"
        raise BadInput("a service won't see PITASKS_URL", f'put `url = "…"` in {where}, and unset that')
    variables = {name: os.environ[name] for name in _SETTINGS if os.environ.get(name)}
    if "PITASKS_HOME" in variables:
        variables["PITASKS_HOME"] = str(settings.state_dir())
    module = ["pitasks.workers.main", "here"] if url else ["pitasks.workers.private_start"]
    return Service([sys.executable, "-P", "-m", *module], variables, stays=bool(url))
