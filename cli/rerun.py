import sys
from typing import Any

import click

from pitasks.cli.attached import options_to_stay
from pitasks.cli.common import verb
from pitasks.cli.joining import join_session, task_argument
from pitasks.cli.launching import launch, launch_options, wait_option
from pitasks.cli.mapping import launch_map, pace_options
from pitasks.cli.printing import note, print_json, safe, say
from pitasks.task import launch_again
from pitasks.tasks.launch import Mapped
from pitasks.tasks.options import FOR_COMMANDS
from pitasks.tasks.rerunning import recall


@verb("rerun", example="pitasks rerun b3f --wait\npitasks rerun m7c --failed --timeout 30m")
@task_argument
@click.option("--failed", is_flag=True, help="Only what did not complete.")
@pace_options
@wait_option
@launch_options(FOR_COMMANDS)
def command(task_id: str, failed: bool, wait: bool, json: bool, **changes: Any) -> None:
    """Launch a task or a map again, and print the new id. A persistent task that is still up is restarted.

    It has the options that it had, but for --key and any that you give here, and today's files and environment. The
    values of --env are not kept, so a terminal is asked for them.
    """
    session = join_session()
    earlier = session.task(task_id)
    rerun = recall(session.broker, earlier.id, changes, failed=failed)
    if rerun is None:
        note(f"{earlier.id} completed, so there is nothing to run again")
        return print_json(earlier.result()) if json else None if wait else say(earlier.id)
    for name in rerun.variables_to_give if sys.stdin.isatty() else ():
        value = click.prompt(f"Value of {safe(name)}", hide_input=True, err=True)
        rerun.options["env"] = {**rerun.options.get("env", {}), name: value}
    if wait and rerun.earlier.result.kind == "shell-task":
        added = options_to_stay(rerun.options, json=json)
        rerun.options.update({"split": added["split"]} if isinstance(rerun.work, Mapped) else added)
    if isinstance(rerun.work, Mapped):
        return launch_map(lambda: launch_again(session, rerun), rerun.options, wait=wait, json=json)
    launch(lambda: launch_again(session, rerun), rerun.options, wait=wait, json=json)
