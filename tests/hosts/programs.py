"""The project's own copies of pi, Claude Code and Codex, set up to reach nothing but a scripted model."""

import json
import subprocess
import sys
from pathlib import Path

from tests.hosts.install import BIN, is_installed

CONTEXT_WINDOW = 100_000
# Dollars per million tokens, in pi. A Reply with the default token counts costs $0.04.
PI_PRICES = {"input": 30, "output": 100, "cacheRead": 0, "cacheWrite": 0}

_CODEX_CONFIG = """\
model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
env_key = "SCRIPTED_API_KEY"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0

[analytics]
enabled = false

[features]
plugins = false
remote_plugin = false
apps = false
daemon_auto_start = false
daemon_updates = false
"""


class Programs:
    """A scratch home and project under `root`. `env` is the whole environment for any of the three programs."""

    def __init__(self, root: Path, model_url: str):
        assert is_installed(), "the real programs are not installed: run `python -m tests.hosts.install`"
        self.home, self.project, self.tmp = root / "home", root / "project", root / "tmp"
        self.pi_dir = self.home / ".pi" / "agent"
        self.claude_dir = self.home / ".claude"
        self.codex_dir = self.home / ".codex"
        for folder in (self.project, self.tmp, self.pi_dir, self.claude_dir, self.codex_dir):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.env = self._environment(model_url)
        self._set_up_pi(model_url)
        (self.codex_dir / "config.toml").write_text(_CODEX_CONFIG.format(url=model_url))

    def argv(self, program, *arguments):
        return [str(BIN / program), *map(str, arguments)]

    def run(self, program, *arguments, input="", env=None, timeout=90):
        options = {"cwd": self.project, "env": self.env | (env or {}), "capture_output": True, "text": True}
        return subprocess.run(self.argv(program, *arguments), input=input, timeout=timeout, **options)

    def popen(self, program, *arguments, env=None, **options):
        """Start a program with pipes on stdin and stdout. The caller ends it."""
        options = {"cwd": self.project, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE, **options}
        return subprocess.Popen(self.argv(program, *arguments), env=self.env | (env or {}), **options)

    def set_pi(self, **settings):
        path = self.pi_dir / "settings.json"
        path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | settings))

    def _set_up_pi(self, model_url):
        models = [
            {"id": name, "contextWindow": CONTEXT_WINDOW, "maxTokens": 8000, "cost": PI_PRICES}
            for name in ("scripted", "other")
        ]
        provider = {"baseUrl": f"{model_url}/v1", "api": "openai-completions", "apiKey": "made-up", "models": models}
        providers = {"scripted": provider, "acpx-scripted": provider}
        (self.pi_dir / "models.json").write_text(json.dumps({"providers": providers}))
        self.set_pi(defaultProvider="scripted", defaultModel="scripted", retry={"enabled": False})

    def _environment(self, model_url):
        return {
            "PATH": f"{BIN}:{Path(sys.executable).parent}:/usr/bin:/bin",
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "SHELL": "/bin/bash",
            "TMPDIR": str(self.tmp),
            "XDG_RUNTIME_DIR": str(self.tmp),
            "PI_CODING_AGENT_DIR": str(self.pi_dir),
            "PI_OFFLINE": "1",
            "PI_SKIP_VERSION_CHECK": "1",
            "ANTHROPIC_BASE_URL": model_url,
            "ANTHROPIC_API_KEY": "made-up",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_TMPDIR": str(self.tmp),
            "DISABLE_AUTOUPDATER": "1",
            "CODEX_HOME": str(self.codex_dir),
            "SCRIPTED_API_KEY": "made-up",
        }
