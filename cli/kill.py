import contextlib

import click

from pitasks.broker import fleet, tasks
from pitasks.cli.common import verb
from pitasks.cli.joining import complete_task_id, join_session
from pitasks.cli.printing import is_terminal, note, print_json, say
from pitasks.records.errors import BrokerDown
from pitasks.relay.messages import headline
from pitasks.relay.waiting import Waiting
from pitasks.session import Session
from pitasks.tasks import leases, silence

# A worker that is in touch takes 8 s at most: 3 s of grace, and 5 s for SIGKILL to work.
_PATIENCE_SECONDS = 10


@verb("kill", example="pitasks kill b3f b91\npitasks kill all")
@click.argument("ids", nargs=-1, required=True, metavar="ID...", shell_complete=complete_task_id)
@click.option("--origin", default="user", help="Who is asking: user (the default), orchestrator or task-system.")
@click.option("--force", is_flag=True, help="Stop another user's tasks too, and give up those that are unreachable.")
@click.option("--no-wait", is_flag=True, help="Return once the request is stored.")
def command(ids: tuple[str, ...], origin: str, force: bool, no_wait: bool, json: bool) -> None:
    """Stop tasks, or `all` of the session's, and return when their processes are gone.

    They get SIGTERM, and 3 s later SIGKILL. The session still gets their results.
    """
    try:
        session = join_session()
        named = list(dict.fromkeys(session.resolve_all([one for one in ids if one != "all"])))
        asked = [task.id for task in session.kill_all(origin, force=force)] if "all" in ids else []
        asked += leases.kill(session.broker, named, origin, force=force)
    except BrokerDown as outage:
        from pitasks.cli import offline

        return offline.kill(ids, origin, outage, patience=0 if no_wait else _PATIENCE_SECONDS, json=json)
    if not no_wait:
        _await_ends(session, asked, force)
    results = [details.result for details in tasks.look(session.broker, [*dict.fromkeys(named + asked)]) if details]
    if json:
        return print_json(results)
    was_running = set(asked)
    for result in results:
        if result.id not in was_running:
            note(f"{result.id} had already ended as {result.state}")
        elif result.outcome:
            say(headline(result))
        else:
            say(f"Task {result.id} has not stopped yet; the request is stored, and its worker will carry it out.")
    if not results and is_terminal():
        say("No tasks are running.")


def _await_ends(session: Session, ids: list[str], force: bool) -> None:
    broker = session.broker
    workers = fleet.list_workers(broker) if force and not broker.address.is_limited else []
    with Waiting(broker, session.caller, ids, "look") as waiting, contextlib.suppress(TimeoutError):
        list(waiting.results(_PATIENCE_SECONDS))
    if force:
        silence.give_up(broker, list(waiting.pending), workers)
