import os

import click

from pitasks.cli.common import verb
from pitasks.cli.joining import join_session, task_argument
from pitasks.cli.printing import print_json, print_table, safe, say
from pitasks.records.text import encodable


@verb("get", example="pitasks get b3f2\npitasks get b3f2 'dist/*.whl' --to /tmp/wheels")
@task_argument
@click.argument("paths", nargs=-1)
@click.option("--to", type=click.Path(file_okay=False), metavar="DIR", help="Default: this project's root.")
@click.option("--list", "only_list", is_flag=True, help="List them with their sizes, and write nothing.")
def command(task_id: str, paths: tuple[str, ...], to: str | None, only_list: bool, json: bool) -> None:
    """Fetch the files that a task kept with --output, to the same relative paths, and print where they are.

    PATHS chooses files, folders or globs. If a file here has changed since the launch, nothing is written.
    """
    if only_list and (paths or to):
        raise click.UsageError("--list shows all of the outputs; give it no PATHS or --to")
    task = join_session().task(task_id)
    if only_list:
        sizes = [(encodable(name), size) for name, size in task.outputs().items()]
        if json:
            return print_json([{"path": name, "bytes": size} for name, size in sizes])
        return print_table(["path", "bytes"], sizes, empty="No outputs.")
    here = os.getcwd() + "/"
    written = [encodable(str(path).removeprefix(here)) for path in task.get(*paths, to=to)]
    print_json([{"path": path} for path in written]) if json else say("\n".join(map(safe, written)))
