"""The tool that reads a task's output."""

from pitasks.broker import tasks
from pitasks.hosts.tools import arguments
from pitasks.hosts.tools.calls import Call, Reply
from pitasks.hosts.tools.waits import own_task
from pitasks.machine.patterns import compile_pattern
from pitasks.records.errors import BadInput
from pitasks.relay.messages import headline, wrapped
from pitasks.task import Task
from pitasks.tasks import lines, logs, terminals

_MOST_CONTEXT = 200


def read_logs(call: Call, given: arguments.Logs) -> Reply:
    """Read a task's output: its last 100 lines, or from line `start`. `grep` is a regex, with `context` lines."""
    if given.lines < 1 or given.start < 0 or not 0 <= given.context <= _MOST_CONTEXT:
        raise BadInput(f"`lines` and `start` count from 1, and `context` is from 0 to {_MOST_CONTEXT}")
    task = own_task(call, given.id)
    details = tasks.look_at(call.session.broker, task.id)
    state = headline(details.result)
    screen = None if given.grep or given.start else with_screen(call, details, f"{state} start=1 reads its log.")
    return Reply(screen or _page_of(task, given, state))


def with_screen(call: Call, details: tasks.Details, heading: str, *, settled: bool = False) -> str | None:
    """None unless the task is running on a terminal."""
    shown = terminals.screen(call.session.broker, details, settled=settled)
    return None if shown is None else wrapped(f"{heading} Its screen{':' if shown else ' is empty.'}", shown)


def _page_of(task: Task, given: arguments.Logs, state: str) -> str:
    chunks = logs.chunks(task.session.broker, task.id, labelled=True)
    found = lines.numbered(logs.as_text(chunks), given.start or 1)
    if given.grep:
        found = lines.matching(found, compile_pattern(given.grep, "grep").search, given.context)
        found = ((number, f"{number}: {text}") for number, text in found)
    page = (lines.first_page if given.start else lines.last_page)(found, given.lines)
    if not page.lines:
        return f"{state} No {'such lines' if given.grep or given.start else 'output'}."
    first, last = page.lines[0][0], page.lines[-1][0]
    way_on = f" For more, use start={page.next}." if page.next else ""
    if given.grep and not given.start:
        way_on = " These are the last matches; start=1 gives the first." * (len(page.lines) >= given.lines)
    return wrapped(f"{state}{way_on} Lines {first} to {last}:", "\n".join(text for _, text in page.lines))
