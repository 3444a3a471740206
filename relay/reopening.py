"""The one note that tells a reopened conversation what became of the tasks that it left."""

from pitasks.broker import tasks
from pitasks.records.text import some_of
from pitasks.relay.mailbox import Mailbox
from pitasks.relay.messages import Envelope, task_label

_MOST_NAMED = 10


def send_note(mailbox: Mailbox, left: list[str]) -> None:
    groups: dict[str, list[str]] = {"Ended unheard": [], "Cancelled": [], "Still running": []}
    for result, state, _ in filter(None, tasks.look(mailbox.broker, left)):
        label = task_label(result.id, result.name)
        if state.heard:
            continue
        if state.stop and state.stop.reason == "cancelled" and result.state in ("cancelled", "running", "unreachable"):
            groups["Cancelled"].append(label)
        elif result.outcome:
            groups["Ended unheard"].append(f"{label} ({result.state})")
        else:
            groups["Still running"].append(label)
    lines = [f"{title}: {some_of(labels, _MOST_NAMED)}." for title, labels in groups.items() if labels]
    if lines:
        opening = "This session was reopened. No message will come for its earlier tasks; read or wait for them by id."
        note = Envelope(type="task_event", intent="nextTurn", wake=False, text="\n".join([opening, *lines]))
        mailbox.send(mailbox.caller.session, note)
