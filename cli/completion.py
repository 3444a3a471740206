"""What the Tab key offers."""

from click.shell_completion import CompletionItem

from pitasks.broker.errors import PitasksError
from pitasks.cli.common import join_session, open_broker
from pitasks.machine.output import one_line


def task_ids(typed: str) -> list[CompletionItem]:
    """The listed tasks, newest first. A key press starts no broker and reports no error."""
    try:
        embedded = open_broker().embedded
        records = [] if embedded and not embedded.server_is_running() else join_session().tasks()
    except PitasksError:
        return []
    return [
        CompletionItem(record.id, help=f"{record.state}: {one_line(record.name, 60)}")
        for record in reversed(records)
        if record.id.startswith(typed) and record.id.isalnum()
    ]
