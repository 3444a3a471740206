from json import dumps

import click
import msgspec

from pitasks.broker.connection import connect
from pitasks.cli.common import given, verb
from pitasks.cli.printing import note, print_json, safe, say
from pitasks.schedules import trusting


@verb("trust", example="pitasks trust --show\npitasks trust")
@click.option("--show", is_flag=True, help="Only print what would be accepted.")
@click.option("--revoke", is_flag=True, help="Stop the project's schedules, and trust nothing of it.")
def command(show: bool, revoke: bool, json: bool) -> None:
    """Accept this project's schedules, command agents and pitasks.toml as they now stand, on this machine.

    Until then nothing in its .pi/cron/crons.json runs. A later change needs accepting again.
    """
    if show and revoke:
        raise click.UsageError("give --show or --revoke, not both")
    if revoke:
        project = str(trusting.revoke(connect(given("url"))))
        print_json({"project": project, "trusted": False}) if json else note(f"nothing in {project} is trusted now")
        return
    reviewed = trusting.review()
    if not show:
        trusting.accept(connect(given("url")), reviewed)
    schedules = msgspec.to_builtins(reviewed.file.entries)
    agents = [{"name": each.name, "path": each.path, "command": each.command} for each in reviewed.agents]
    settings = reviewed.project_file.settings
    own = [msgspec.to_builtins(settings)] if settings.needs_trust else []
    if json:
        accepted = {"project": str(reviewed.file.project), "schedules": schedules, "agents": agents}
        return print_json(accepted | ({"settings": own[0]} if own else {}))
    for kind, items in (("schedule", schedules), ("agent", agents), ("pitasks.toml", own)):
        for item in items:
            # As JSON in ASCII, so that no character of a command can hide another.
            say(f"{kind} {dumps(item)}")
    project = safe(str(reviewed.file.project))
    if not (schedules or agents or own):
        note(f"{project} has no schedules, command agents or setup, so nothing of it runs")
    else:
        note("`pitasks trust` accepts these" if show else "these are trusted now; `pitasks trust --revoke` undoes it")
