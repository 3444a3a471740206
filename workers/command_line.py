"""What `pitasks-worker` may be given."""

import re
import sys

import click

from pitasks.broker import clones
from pitasks.broker.connection import connect
from pitasks.broker.fleet import queue_name
from pitasks.broker.safety import refuse_if_unsafe
from pitasks.machine.resources import given_resources, memory_kept_free, take_stock
from pitasks.records.durations import parse_duration
from pitasks.records.errors import BadInput
from pitasks.records.version import VERSION
from pitasks.workers.options import Options


def read_options() -> Options:
    """Exits after the help, the version or an error of usage."""
    try:
        options = command.main(prog_name="pitasks-worker", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    if not isinstance(options, Options):
        sys.exit(options)
    return options


@click.command(
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="\b\nExample:\n  pitasks-worker --url redis://:PASSWORD@broker default gpu --pass-env CUDA_HOME",
)
@click.argument("queues", nargs=-1, metavar="[QUEUE]...")
@click.option("--url", help="The Redis to work for. Prefer PITASKS_URL: other users can read a command line.")
@click.option("--name", help="What to call this worker. Default: its host.")
@click.option("--slots", type=click.IntRange(min=1), help="One cap on all tasks that run at once.")
@click.option("--has", multiple=True, metavar="NAME=N", help="Resources that it has, such as gpu=2,licence=1.")
@click.option("--keep-free", metavar="SIZE", help="Start no task with less memory free. Default: 5%, up to 512M.")
@click.option("--lease", metavar="TIME", help="Silence that loses all its tasks. Default: 30s, for shared queues only.")
@click.option("--pass-env", multiple=True, metavar="NAME", help="A variable that tasks from other machines may see.")
@click.version_option(VERSION)
def command(
    queues: tuple[str, ...],
    url: str | None,
    name: str | None,
    slots: int | None,
    has: tuple[str, ...],
    keep_free: str | None,
    lease: str | None,
    pass_env: tuple[str, ...],
) -> Options:
    """Run this machine's tasks, and those of the shared QUEUEs (default: default).

    It takes up to 256 of its own machine's tasks at once, and from shared queues one shell task per CPU and
    16 subagents. SIGTERM lets them finish; a second one cancels them.
    """
    broker, shared = connect(url), tuple(map(queue_name, queues or ["default"]))
    if name is not None and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name):
        raise BadInput(f"bad worker name {name[:40]!r}: use up to 64 letters, digits, '.', '_' and '-'")
    seconds = None if lease is None else parse_duration(lease, what="lease")
    if seconds is not None and seconds < 1:
        raise BadInput(f"a lease of {lease} would be lost to any short stall; give 1s or more")
    if resources := given_resources(",".join(has)):
        take_stock(resources)  # It refuses what the machine can't have.
    if broker.embedded:
        broker.embedded.ensure()
    refuse_if_unsafe(broker)
    if not broker.address.is_link and clones.has_copied_owner(broker):
        raise clones.refusal(broker)
    broker.disconnect()
    return Options(broker.address, shared, name, slots, seconds, pass_env, resources, memory_kept_free(keep_free))
