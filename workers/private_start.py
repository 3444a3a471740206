"""Starts the private broker and its worker, and exits. It is run by module name: at boot, and after an upgrade."""

from pitasks.broker.private.embedded import Embedded
from pitasks.machine import settings

if __name__ == "__main__":
    Embedded(settings.state_dir()).ensure()
