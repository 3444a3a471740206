import click

from pitasks.cli.choices import Choice
from pitasks.cli.common import given, verb
from pitasks.cli.printing import note, print_json, say
from pitasks.hosts.install import HOSTS, install
from pitasks.machine import user_service
from pitasks.workers import at_boot


@verb("install", example="pitasks install claude\npitasks install codex --remove\npitasks install service")
@click.argument("host", type=Choice([*HOSTS, "service"], aliases={title: host for host, title in HOSTS.items()}))
@click.option("--remove", is_flag=True, help="Undo the set-up.")
def command(host: str, remove: bool, json: bool) -> None:
    """Set pitasks up in pi, Claude Code or Codex, and keep their other settings. It is safe to repeat.

    `service` has systemd or launchd start pitasks for you after a reboot, so that schedules run.
    """
    if given("url") or given("session"):
        raise click.UsageError("install stores no --url or --session; set `url` in config.toml, or PITASKS_URL")
    if host == "service":
        return _service(remove, json)
    changed = install(host, remove=remove)
    if json:
        return print_json({"host": host, "changed": list(map(str, changed))})
    for path in changed:
        say(f"{'Changed' if path.exists() else 'Removed'} {path}")
    state = f"pitasks is {'not set up' if remove else 'set up'} in {HOSTS[host]}"
    say(f"{state} from its next start." if changed else f"Nothing to do: {state}.")


def _service(remove: bool, json: bool) -> None:
    service = at_boot.service()
    path, left = (user_service.remove(stays=service.stays), None) if remove else user_service.install(service)
    if left:
        note(left)
    if json:
        return print_json({"host": "service", "changed": [str(path)] if path else []})
    if not path:
        return say("Nothing to do: there is no service.")
    say(f"Removed {path}" if remove else f"Wrote {path}\npitasks is running, and starts again after a reboot.")
