"""Clears up after subagents: the working files of sessions that have ended, and the sessions of lost children."""

import os

from pitasks.agents.working_files import AgentFiles
from pitasks.broker import subagents as store
from pitasks.broker import tasks
from pitasks.broker.connection import Broker
from pitasks.broker.sessions import SERVER_TIME, list_sessions
from pitasks.records.limits import RETENTION_MS
from pitasks.workers.options import Options

_OVER = ("closing", "closed")


class Subagents:
    def __init__(self, broker: Broker, options: Options) -> None:
        self._broker, self._links = broker, options.folder("subagents")
        # For each ended task that has files: its session, its incarnation, and when it ended.
        self._ended: dict[str, tuple[str, str, int]] = {}

    def __call__(self) -> None:
        self._note_endings()
        self._remove_files()
        if not self._broker.address.is_link:
            store.close_orphaned_sessions(self._broker)

    def _note_endings(self) -> None:
        ids = [task_id for task_id in os.listdir(self._links) if task_id not in self._ended]
        for task_id, details in zip(ids, tasks.look(self._broker, ids), strict=True):
            if details is None:
                AgentFiles(self._links / task_id).remove()
            elif details.result.ended_at:
                result, state = details.result, details.state
                self._ended[task_id] = state.session, state.incarnation, result.ended_at or 0
                if result.state == "lost":  # Its worker could not say so.
                    AgentFiles(self._links / task_id).set_status("lost", error=result.error)

    def _remove_files(self) -> None:
        if not self._ended:
            return
        sessions = list({session for session, _, _ in self._ended.values()})
        current = {one.id: one.incarnation for one in list_sessions(self._broker, sessions) if one.state not in _OVER}
        expired = self._broker.run(SERVER_TIME) - RETENTION_MS
        for task_id, (session, incarnation, ended_at) in list(self._ended.items()):
            if current.get(session) != incarnation or ended_at < expired:
                AgentFiles(self._links / task_id).remove()
                del self._ended[task_id]
