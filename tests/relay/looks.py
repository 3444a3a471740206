"""Ways for a test to look at a session without changing it."""

from tests.parts import until


def ended(task):
    until(lambda: task.result().outcome, f"{task} to end")
    return task.result()


def statuses(session):
    return {record.id: record.status for record in session.tasks()}


def mail(session):
    """The state of each message that is not acknowledged."""
    return {message.id: message.state for message in session.mailbox.entries()}


def collect(session):
    """Takes and acknowledges all that is waiting."""
    messages = []
    for message in session.messages(0):
        message.ack()
        messages.append(message)
    return messages
