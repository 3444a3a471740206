"""The tool that types into a task. What is typed into a running shell is a command too."""

import os
import re
import shlex

from pitasks.broker import tasks
from pitasks.hosts.rules import Ruling
from pitasks.hosts.tools import arguments
from pitasks.hosts.tools.calls import Call, Reply, as_typed
from pitasks.hosts.tools.logs import with_screen
from pitasks.hosts.tools.permission import ask_guard, enforce
from pitasks.hosts.tools.shell import ids_of
from pitasks.hosts.tools.waits import own_task
from pitasks.policy.guard import judge
from pitasks.records.errors import BadInput, Refused
from pitasks.relay.messages import task_label
from pitasks.tasks import terminals
from pitasks.tasks.launch import fingerprint

_MOST_KEYS = 200
# A terminal takes these for keys, which edit or complete the line.
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_UNSEEN = Ruling("ask", "Keys can put together a command that no rule sees, unless the task has a `sandbox`")


def send_input(call: Call, given: arguments.Input) -> Reply:
    """Send a line to a task's stdin, steer a running subagent, or answer its question."""
    task, broker = own_task(call, given.id), call.session.broker
    if len(given.keys) > _MOST_KEYS:
        raise BadInput(f"`keys` takes at most {_MOST_KEYS}", "give plain text as `text`")
    keys = terminals.check_keys(broker, task.id, given.keys) if given.keys else []
    details, text = tasks.look_at(broker, task.id), given.text
    if not (text or keys or given.close):
        text = "\n"
    if not details.state.subagent and (text or keys):
        text = text if keys else text.removesuffix("\n") + "\n"
        _permit(call, details, text + b"".join(keys).decode(), given.keys, text)
    task.input(text)
    for key in keys:
        task.input(key)
    if given.close:
        task.close_input()
    sent = f"Sent to {task_label(task.id, task.record.name)}."
    return Reply(with_screen(call, details, sent, settled=True) or sent, details=ids_of([task]))


def _permit(call: Call, details: tasks.Details, typed: str, keys: list[str], text: str) -> None:
    _, state, about = details
    if state.group:  # Its map's command is not all that reads the text.
        raise Refused("only the user can send input to an item of a map")
    # The task may have been given more than the host's shell has now.
    now = call.rules.sandbox()
    is_in_hosts_sandbox = now is not None and fingerprint(now) == about.sandbox
    if keys or (terminals.has_terminal(details) and _CONTROL.search(typed)):
        is_confined = is_in_hosts_sandbox if now else about.options.get("sandbox") in ("read-only", "workspace")
        ruling = _UNSEEN if not is_confined and call.rules.has_rules() else Ruling("allow")
        typed = _CONTROL.sub("", re.sub(r"\x1b[\[O][0-9]*.", "", typed).replace("\r", "\n"))
        shown = " ".join([ascii(text)] * bool(text) + keys)
    else:
        piped = as_typed(call, f"printf %s {shlex.quote(typed)} | {about.command}", {"cwd": about.cwd})
        ruling = call.rules.on_command(piped, unsandboxed=bool(now) and not is_in_hosts_sandbox).as_written()
        shown = typed
    reader = about.command if judge(about.command, os.path.expanduser(about.cwd)).action == "allow" else "sh"
    line = f"echo {shlex.quote(typed)} | {{ {reader}\n}}"
    rulings = [ruling, ask_guard(call, line, about.cwd, ruling, is_sandboxed=is_in_hosts_sandbox)]
    # The reader may be a shell. Plain text is no command, so only a denial of it counts.
    if (alone := call.rules.forbids(typed.strip() or ":")).action == "deny":
        rulings.append(alone)
    enforce(call, "input", f"To {task_label(state.id, state.name)}:\n{shown}", *rulings)
