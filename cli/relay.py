import click

from pitasks.broker.connection import connect
from pitasks.cli.common import given, verb_group
from pitasks.cli.joining import id_if_named, join_session
from pitasks.cli.printing import Styled, ago, print_json, print_table, say
from pitasks.machine import settings
from pitasks.records.errors import BadInput
from pitasks.relay import oversight

_COLOURS = {"uncertain": "red", "undecodable": "red", "withheld": "yellow", "rejected": "yellow"}


def _chosen_session() -> str | None:
    return settings.setting("session", given("session"))


@verb_group("relay", example="pitasks relay\npitasks relay resend b3f9", invoke_without_command=True)
@click.option("--all-sessions", is_flag=True, help="Every session's, even where a session is set.")
def command(all_sessions: bool, json: bool) -> None:
    """Show the messages that have not reached their session, and why. With no session set, those of all sessions."""
    if click.get_current_context().invoked_subcommand:
        return None
    messages = list(oversight.undelivered(connect(given("url")), None if all_sessions else _chosen_session()))
    if json:
        return print_json(messages)
    rows = [
        (one.id, one.session, Styled(one.state, _COLOURS.get(one.state)), ago(one.sent_at), one.why) for one in messages
    ]
    print_table(("message", "session", "state", "sent", "why"), rows, empty="Every message has been delivered.")


@command.command("resend", example="pitasks relay resend b3f9")
@click.argument("messages", metavar="ID...", nargs=-1, required=True)
def resend(messages: tuple[str, ...]) -> None:
    """Try uncertain, withheld or rejected messages again. An ID is a message's or its task's."""
    for message in messages:
        mailbox, id = oversight.find(connect(given("url")), id_if_named(message), _chosen_session())
        mailbox.resend(id)
        say(f"Resent {id}.")


@command.command("dismiss", example="pitasks relay dismiss b3f9")
@click.argument("messages", metavar="ID...", nargs=-1, required=True)
def dismiss(messages: tuple[str, ...]) -> None:
    """Give messages up. A result's task becomes terminal, and `pitasks show` still has the result."""
    for message in messages:
        mailbox, id = oversight.find(connect(given("url")), id_if_named(message), _chosen_session())
        mailbox.dismiss(id)
        say(f"Dismissed {id}.")


@command.command("receipt", example="pitasks relay receipt mail-5d41402abc4b2a")
@click.argument("message", metavar="ID")
def receipt(message: str, json: bool) -> None:
    """Say what became of peer mail: waiting, placed, unplaced (its session ended), dismissed or expired."""
    status = join_session().mailbox.receipt(message)
    if status is None:
        raise BadInput(f"no mail of the last 7 days has the id {message[:40]!r}; give the id that `send` printed")
    print_json({"id": message, "status": status}) if json else say(status)
