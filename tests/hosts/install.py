"""Install pinned copies of the real agent programs into .hosts/: python -m tests.hosts.install"""

import fcntl
import json
import shutil
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).resolve().parents[2] / ".hosts"
BIN = FOLDER / "node_modules" / ".bin"

PINNED = {
    "@anthropic-ai/claude-code": "2.1.358",
    "@earendil-works/pi-coding-agent": "1.11.0",
    "@openai/codex": "0.177.4",
    "node": "22.24.0",  # pi needs 22.19 or later, which the machine may not have
}
# These two put their binary in place from an install script. No other package's script runs.
WITH_SCRIPTS = ["node", "@anthropic-ai/claude-code"]

_STAMP = FOLDER / "installed.json"


def is_installed() -> bool:
    return _STAMP.exists() and json.loads(_STAMP.read_text()) == PINNED


def install() -> None:
    FOLDER.mkdir(exist_ok=True)
    with open(FOLDER / "install.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if is_installed():
            return
        (FOLDER / "package.json").write_text(json.dumps({"private": True, "dependencies": PINNED}, indent=2))
        _npm("install", "--ignore-scripts", "--no-audit", "--no-fund")
        _npm("rebuild", *WITH_SCRIPTS)
        _STAMP.write_text(json.dumps(PINNED))


def _npm(*arguments: str) -> None:
    npm = shutil.which("npm") or sys.exit("The real-host tests install their programs with npm, which is not on PATH.")
    subprocess.run([npm, *arguments, "--no-package-lock", "--loglevel=error"], cwd=FOLDER, check=True)


if __name__ == "__main__":
    install()
    print(", ".join(f"{name} {version}" for name, version in PINNED.items()), "in", FOLDER)
