"""`pitasks inbox`."""

from collections.abc import Iterator

from pitasks.cli.common import join_session, json_option, unwind_on_sigterm, verb
from pitasks.cli.printing import is_terminal, note, print_json, say
from pitasks.cli.results import print_result, print_then_acknowledge
from pitasks.relay.mailbox import Reader
from pitasks.relay.messages import Message


@verb("inbox", example="pitasks inbox\npitasks inbox --session review-42 --json")
@json_option
def command(json: bool) -> None:
    """Print the messages that are waiting, and acknowledge each once it is written.

    In a session that has an owner, such as an agent's, this only looks.
    """
    mailbox = join_session().mailbox
    unwind_on_sigterm()
    with mailbox.reader() as reader:
        if json:
            messages = [message for page in _pages(reader) for message in page]
            print_json([{"id": one.id, "type": one.type, "taskId": one.task_id, "text": one.text} for one in messages])
            mailbox.ack([one.id for one in messages if one.acknowledge])
            return
        count = 0
        for page in _pages(reader):
            print_then_acknowledge(page, _print, lambda done: mailbox.ack([one.id for one in done if one.acknowledge]))
            count += len(page)
        if count and reader.may_only_look:
            note("this session has an owner, so these messages still wait for it")
        elif not count and is_terminal():
            say("No messages.")


def _pages(reader: Reader) -> Iterator[list[Message]]:
    seen: set[str] = set()  # After a lost reply the reader starts over.
    while page := reader.claim(count=64):
        yield [message for message in page if message.id not in seen]
        seen.update(message.id for message in page)
    if reader.may_only_look:
        yield list(reader.messages(0))


def _print(message: Message) -> None:
    if message.result and is_terminal():
        print_result(message.result)
    else:
        say(message.text)
