import click

from pitasks.broker.connection import connect
from pitasks.cli.common import given, verb_group
from pitasks.cli.printing import Styled, note, print_json, print_table, say
from pitasks.records.text import plural
from pitasks.remote import managing

_COLOURS = {"connected": "green", "disconnected": "red", "drained": "yellow"}


@verb_group("machine", example="pitasks machine add me@big.example\npitasks run --on big --workspace -- pytest")
def command() -> None:
    """Add, list and remove other machines, which run your tasks over ssh."""


@command.command("add", example="pitasks machine add big\npitasks machine add me@203.0.113.7 --name trainer gpu")
@click.argument("target", metavar="SSH-TARGET")
@click.argument("queues", metavar="[QUEUE]...", nargs=-1)
@click.option("--name", help="What --on calls it. Default: its host in SSH-TARGET.")
def add(target: str, queues: tuple[str, ...], name: str | None, json: bool) -> None:
    """Install pitasks in your home on a machine, and start a worker there. It also serves any shared QUEUEs.

    It needs ssh and Python 3.11 or later there, and no root. It is safe to repeat.
    """
    worker = managing.add(connect(given("url")), target, name, queues, note)
    if json:
        return print_json(worker)
    say(f"{worker.host} is ready, with {plural(worker.shell, 'CPU')}. From a project, try:")
    say(f"  pitasks run --wait --on {worker.host} --workspace -- ls")


@command.command("list", example="pitasks machine list --json")
def list_(json: bool) -> None:
    """List the added machines, and say why any is not connected."""
    found = managing.list_machines(connect(given("url")))
    if json:
        return print_json(found)
    headers = ("name", "state", "running", "target", "queues")
    print_table(headers, map(_row, found), empty="No machines. Add one with `pitasks machine add`.")
    for one in found:
        if one.trouble:
            note(f"{one.name}: {one.trouble}")


def _row(machine: managing.Listed) -> tuple[object, ...]:
    state = Styled(machine.state, _COLOURS[machine.state])
    return machine.name, state, machine.running, machine.target, ",".join(machine.queues)


@command.command("remove", example="pitasks machine remove big")
@click.argument("name")
@click.option("--force", is_flag=True, help="Cancel its unfinished tasks.")
def remove(name: str, force: bool) -> None:
    """Stop a machine's worker, and delete all that pitasks keeps there."""
    if left := managing.remove(connect(given("url")), name, note, force=force):
        note(left)
    say(f"Removed {name}.")
