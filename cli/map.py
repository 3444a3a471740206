from typing import Any, cast

import click

from pitasks.cli import items
from pitasks.cli.attached import options_to_stay
from pitasks.cli.joining import join_session
from pitasks.cli.launching import launch_options
from pitasks.cli.mapping import launch_map, pace_options
from pitasks.cli.printing import note
from pitasks.cli.run import RunVerb
from pitasks.task import Map
from pitasks.tasks import launch
from pitasks.tasks.mapping import mapped
from pitasks.tasks.options import FOR_COMMANDS, RunOptions


@click.command(
    "map",
    cls=RunVerb,
    context_settings={"allow_interspersed_args": False},
    example="ls *.wav | pitasks map --wait -- 'lame {} {}.mp3'\n"
    "pitasks map --range 1-200 --jobs 8 -- python train.py --seed {}\n"
    "pitasks map --shards 4 --workspace --on default -- 'npx jest --shard={}/{total}'",
)
@click.argument("words", nargs=-1, metavar="-- COMMAND...")
@click.option("--null", "-0", is_flag=True, help="Each item on stdin ends with a NUL, as from `find -print0`.")
@click.option("--range", "span", metavar="A-B[:STEP]", help="The items are these numbers.")
@click.option("--shards", type=int, metavar="N", help="The items are 1 to N, and {total} is N.")
@pace_options
@click.option("--wait", is_flag=True, help="Print each item's output whole; exit 0 if all complete. Ctrl-C stops them.")
@launch_options(FOR_COMMANDS)
def command(
    words: tuple[str, ...], null: bool, span: str | None, shards: int | None, wait: bool, json: bool, **options: Any
) -> None:
    """Run a command once for each line of stdin, and print one id for them all.

    {} stands for the item, which is quoted for you. With no {}, a line goes at the end of the command. One argument
    is a line for bash, and several are an exact argv. Limits such as --timeout are for each item.
    """
    if null + (span is not None) + (shards is not None) > 1:
        raise click.UsageError("give only one of -0, --range and --shards")
    if not words:
        raise click.UsageError("the command is empty; give one, as in: pitasks map --range 1-9 -- 'echo {}'")
    session, work = join_session(), words[0] if len(words) == 1 else words
    given = items.numbers(span) if span is not None else None if shards is not None else items.from_stdin(null=null)
    options["split"] = wait and options_to_stay(options, json=json)["split"]
    # Read before the launch, which takes Ctrl-C for itself.
    prepared = mapped(work, given, shards=shards, jobs=options.pop("jobs"), max_fails=options.pop("max_fails"))
    if not prepared.plan.total:
        note("stdin has no items, so nothing is run")

    def start() -> Map:
        record, is_served = launch.start(session, prepared, cast(RunOptions, options))
        return Map(session, record.id, record, is_served)

    launch_map(start, options, wait=wait, json=json)
