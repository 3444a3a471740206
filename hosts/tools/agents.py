"""The tools that deal with other agents: children, the caller, and peers."""

from pitasks import subagents
from pitasks.broker.sessions import SessionInfo
from pitasks.hosts.tools import arguments
from pitasks.hosts.tools.calls import Call, Reply
from pitasks.hosts.tools.permission import permit_subagents
from pitasks.hosts.tools.shell import launch_options, launched
from pitasks.hosts.tools.waits import own_task, wait_for
from pitasks.records.errors import BadInput
from pitasks.records.text import for_model, one_line
from pitasks.tasks.options import FOR_SUBAGENTS

_MOST_PEERS = 50
# An idle peer places its mail well within this time.
_RECEIPT_SECONDS = 0.5


def delegate(call: Call, given: arguments.Delegate) -> Reply:
    """Delegate to an agent with a fresh context, in the background. Give agent and task, or parallel tasks, or chain.
    It sees only the task, so be complete. Its answer comes by itself; never poll. Takes bg_run's options too.
    """
    single = [arguments.AgentTask(given.agent or "worker", given.task)] if given.task else []
    if sum(map(bool, (single, given.tasks, given.chain))) != 1:
        raise BadInput("give exactly one of: `agent` with `task`, `tasks`, or `chain`")
    steps = [subagents.Step(step.agent, step.task) for step in single or given.tasks or given.chain]
    options = launch_options(call, given, FOR_SUBAGENTS)
    place = [f"On {options['on']}."] if options.get("on") else []
    shown = "\n".join([*place, *(f"Task for {step.agent}: {step.task}" for step in steps)])
    delegation = subagents.delegate(
        call.session,
        steps,
        chain=bool(given.chain),
        sync=given.wait,
        parent=call.parent,
        **options,
        **permit_subagents(call, shown, options, given.unsandboxed),
    )
    if not delegation.sync or delegation.tasks[0].notice:
        return launched(call, delegation.tasks, delegation.note)
    reply = wait_for(call, delegation.tasks)
    reply.text = "\n".join(filter(None, [delegation.note, reply.text]))
    return reply


def resume(call: Call, given: arguments.Resume) -> Reply:
    """Give a follow-up task to an ended subagent that had persist_session."""
    earlier = own_task(call, given.id)
    options = {"tool_call_id": call.id, "parent_tool_call_id": call.parent_id, **permit_subagents(call, given.task)}
    task = subagents.resume(call.session, earlier.id, given.task, **options)
    return launched(call, [task])


def ping(call: Call, given: arguments.Ping) -> Reply:
    """Ask the agent that launched you a question, and wait for its answer. Only when stuck; not for your result."""
    answer = subagents.ping(call.session, given.text, cancelled=call.cancellation.event)
    if answer is None:
        return Reply("Your caller did not answer. Go on as you think best, and say so in your final answer.")
    return Reply(f"Your caller answered:\n{for_model(answer)}")


def list_peers(call: Call, given: arguments.Arguments) -> Reply:
    """List other open agent sessions."""
    found = call.session.peers()
    more = [f"({len(found) - _MOST_PEERS} older sessions are not shown.)"] * (len(found) > _MOST_PEERS)
    return Reply("\n".join([*more, *map(_peer_row, found[-_MOST_PEERS:])]) or "No other session is open.")


def _peer_row(peer: SessionInfo) -> str:
    facts = [peer.name, peer.program, f"{peer.user}@{peer.host}", peer.cwd, peer.state]
    return f"{one_line(peer.id, 200)}: {', '.join(one_line(fact) for fact in facts if fact)}"


def send(call: Call, given: arguments.Send) -> Reply:
    """Message another session, by id or name. It wakes them, so send no mere thanks."""
    mail = call.session.send(given.peer, given.text)
    to = one_line(mail.to.id, 200)
    try:
        status = mail.wait(_RECEIPT_SECONDS)
    except TimeoutError:
        return Reply(f"Sent to {to}, which will see it when it is free. Any answer comes as a message; don't resend.")
    if status != "placed":
        return Reply(f"Error: {to} did not get the message ({status}).", is_error=True)
    return Reply(f"Delivered to {to}. Any answer comes as a message.")
