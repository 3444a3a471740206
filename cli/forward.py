import click

from pitasks.cli.common import verb
from pitasks.cli.joining import join_session, task_argument
from pitasks.cli.printing import note, say
from pitasks.tasks.forwarding import Forward, ports_of, until_it_ends


@verb("forward", example="pitasks forward b3f 3000\npitasks forward web 5173 8000:18000")
@task_argument
@click.argument("typed", nargs=-1, required=True, metavar="PORT[:LOCAL]...")
def command(task_id: str, typed: tuple[str, ...]) -> None:
    """Bring a task's server to a loopback port here, and print its address. LOCAL 0 takes any free port.

    It stays until the task ends. Ctrl-C only stops forwarding.
    """
    wanted = list(dict.fromkeys(map(ports_of, typed)))
    task = join_session().task(task_id)
    forwards = [Forward(task.session.broker, task.id, ports, note) for ports in wanted]
    for forward in forwards:
        say(f"{'127.0.0.1' if forward.is_needed else 'localhost'}:{forward.port}")
    if not any(forward.is_needed for forward in forwards):
        return note(f"{task.id} runs on this machine, so there is nothing to forward")
    until_it_ends(task.session.broker, task.id, forwards)
    note(f"{task.id} has ended")
