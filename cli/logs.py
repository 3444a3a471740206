import re

import click

from pitasks.cli.common import verb
from pitasks.cli.joining import join_session, task_argument
from pitasks.cli.printing import is_terminal, note, print_json
from pitasks.cli.results import note_unserved
from pitasks.cli.stalls import explaining_stalls
from pitasks.records.errors import BrokerDown, PitasksError
from pitasks.records.text import gap_marker
from pitasks.relay.messages import headline
from pitasks.tasks.lines import between
from pitasks.tasks.logs import as_text


def _range(ctx: click.Context, option: click.Parameter, typed: str | None) -> tuple[int, int | None] | None:
    if typed is None:
        return None
    if found := re.fullmatch(r"([1-9][0-9]{0,15})-([0-9]{0,16})", typed):
        first, last = int(found[1]), int(found[2]) if found[2] else None
        if last is None or last >= first:
            return first, last
    raise click.BadParameter("write FIRST-LAST, counting from 1, as in 120-180, or 120- for the rest")


@verb("logs", example="pitasks logs -f b3f\npitasks logs --lines 1480-1520 b3f\npitasks logs --raw b3f > build.log")
@task_argument
@click.option("--follow", "-f", is_flag=True, help="Go on until the task ends. Ctrl-C only stops looking.")
@click.option("--raw", is_flag=True, help="The exact bytes, with colours and every redraw of a progress bar.")
@click.option(
    "--attempt", type=click.IntRange(min=1), metavar="N", help="Of a task with --retries. Default: the latest."
)
@click.option("--lines", metavar="FIRST-LAST", callback=_range, help="Only these, as a result numbers them.")
def command(
    task_id: str, lines: tuple[int, int | None] | None, attempt: int | None, follow: bool, raw: bool, json: bool
) -> None:
    """Print all of a task's output that is kept, with any gap marked. This only looks."""
    if raw and json:
        raise click.UsageError("JSON can't hold raw bytes; drop one of --raw and --json")
    if raw and lines:
        raise click.UsageError("lines are counted in the clean text; drop one of --raw and --lines")
    task = None
    try:
        task = join_session().task(task_id)
        note_unserved(task.session.broker, [task.record])
    except BrokerDown as outage:
        from pitasks.cli.offline import local_task

        local = local_task(task_id, outage)
        note(f"reading this machine's disk: {outage.cause}")
        task_id, chunks = local.id, local._replace(attempt=attempt or local.attempt).chunks(follow=follow)
    else:
        if follow:
            click.get_current_context().with_resource(explaining_stalls(task.session.broker, [task.id]))
        task_id, chunks = task.id, task.chunks(follow=follow, attempt=attempt)
    texts = as_text(chunks, live=follow and not json)
    texts = between(texts, *lines) if lines else texts
    if json:
        print_json({"id": task_id, "output": "".join(texts)})
    elif raw:
        dropped = 0
        for chunk in chunks:
            dropped += chunk.dropped
            click.echo(gap_marker(chunk.dropped).encode() + chunk.data if chunk.dropped else chunk.data, nl=False)
        if dropped:
            raise PitasksError(
                f"{dropped:,} bytes of its output were not kept",
                "use `run --wait`",
            )
    else:
        last = "\n"
        for last in filter(None, texts):
            click.echo(last, nl=False, color=True)  # It is clean, and this spares click a search for colours.
        if is_terminal():
            click.echo(nl=not last.endswith("\n"))
            if follow and task:
                note(headline(task.result()))
