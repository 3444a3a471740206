"""`pitasks inbox`."""

from pitasks.cli.common import join_session, json_option, verb
from pitasks.cli.printing import is_terminal, note, print_json, say
from pitasks.cli.results import print_result


@verb("inbox", example="pitasks inbox\npitasks inbox --session review-42 --json")
@json_option
def command(json: bool) -> None:
    """Print the messages that are waiting, and acknowledge each once it is written.

    In a session that has an owner, such as an agent's, this only looks.
    """
    mailbox = join_session().mailbox
    with mailbox.reader() as reader:
        if json:
            messages = list(reader.messages(0))
            print_json([{"id": one.id, "type": one.type, "taskId": one.task_id, "text": one.text} for one in messages])
            mailbox.ack([one.id for one in messages if one.acknowledge])
            return
        count = 0
        for message in reader.messages(0):
            print_result(message.result) if message.result and is_terminal() else say(message.text)
            message.ack()
            count += 1
        if count and reader.may_only_look:
            note("this session has an owner, so these messages still wait for it")
        elif not count and is_terminal():
            say("No messages.")
