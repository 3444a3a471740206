"""Launch shell commands and subagents as tasks, and get each result once."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pitasks.aio import AsyncSession as AsyncSession
    from pitasks.records.errors import BadInput as BadInput
    from pitasks.records.errors import BrokerDown as BrokerDown
    from pitasks.records.errors import BrokerError as BrokerError
    from pitasks.records.errors import PitasksError as PitasksError
    from pitasks.records.errors import Refused as Refused
    from pitasks.records.errors import SessionEnded as SessionEnded
    from pitasks.records.errors import UnknownTask as UnknownTask
    from pitasks.records.results import Goal as Goal
    from pitasks.records.results import Outcome as Outcome
    from pitasks.records.results import Record as Record
    from pitasks.records.results import Result as Result
    from pitasks.records.results import TaskFailed as TaskFailed
    from pitasks.records.results import Usage as Usage
    from pitasks.relay.actions import Boundary as Boundary
    from pitasks.relay.actions import Route as Route
    from pitasks.relay.actions import Submit as Submit
    from pitasks.relay.actions import Verdict as Verdict
    from pitasks.relay.delivery import Delivery as Delivery
    from pitasks.relay.messages import Message as Message
    from pitasks.relay.peers import Mail as Mail
    from pitasks.relay.readers import TurnReader as TurnReader
    from pitasks.relay.readers import async_task_result as async_task_result
    from pitasks.relay.readers import child_must_wait as child_must_wait
    from pitasks.relay.readers import pending_count as pending_count
    from pitasks.relay.readers import running_subagents as running_subagents
    from pitasks.relay.receiver import Receiver as Receiver
    from pitasks.session import Session as Session
    from pitasks.task import Map as Map
    from pitasks.task import Task as Task
    from pitasks.tasks.service import read_async_tasks as read_async_tasks

# Loaded on first use: every hook and command imports this package, and most need little of it.
_EXPORTS = {
    "aio": "AsyncSession",
    "records.errors": "BadInput BrokerDown BrokerError PitasksError Refused SessionEnded UnknownTask",
    "records.results": "Goal Outcome Record Result TaskFailed Usage",
    "relay.delivery": "Delivery",
    "relay.peers": "Mail",
    "relay.readers": "TurnReader async_task_result child_must_wait pending_count running_subagents",
    "relay.actions": "Boundary Route Submit Verdict",
    "relay.receiver": "Receiver",
    "relay.messages": "Message",
    "tasks.service": "read_async_tasks",
    "session": "Session",
    "task": "Map Task",
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names.split()}
__all__ = sorted(_MODULE_OF)

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'pitasks' has no attribute {name!r}")
        from importlib import import_module

        globals()[name] = getattr(import_module(f"pitasks.{_MODULE_OF[name]}"), name)
        return globals()[name]
