import os

from pitasks.broker import tasks
from pitasks.cli.common import unwind_on_sigterm, verb
from pitasks.cli.joining import join_session, task_argument
from pitasks.cli.printing import note
from pitasks.cli.stalls import explaining_stalls
from pitasks.cli.viewer import LEAVING_KEY, view
from pitasks.records.errors import BadInput, Refused
from pitasks.relay.messages import headline
from pitasks.tasks.terminals import check_terminal


@verb("attach", example="pitasks run --tty -- ./deploy.sh\npitasks attach b3f")
@task_argument
def command(task_id: str) -> None:
    """Use the live terminal of a task launched with --tty. Ctrl-] leaves it running.

    What you type is stored nowhere, but what the program echoes is in its log. Its result is still delivered.
    """
    task = join_session().task(task_id)
    broker = task.session.broker
    check_terminal(details := tasks.look_at(broker, task.id))
    if details.result.outcome:
        raise Refused(f"task {task.id} has ended", "`pitasks show` has its last screen")
    if not (os.isatty(0) and os.isatty(1)):
        raise BadInput("attach needs a terminal", "from a script, use `pitasks input` and `pitasks show`")
    unwind_on_sigterm()
    note(f"attached to {task.id}; {LEAVING_KEY} leaves it running")
    with explaining_stalls(broker, [task.id]):
        has_left = view(broker, task.id)
    if has_left:
        return note(f"{task.id} runs on")
    with task.session.waiting_for([task.id], "look") as waiting:
        note(headline(next(waiting.results())))
