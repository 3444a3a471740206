"""Sessions with their task trees. A task hangs under the one that launched it, whichever session lists it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from pitasks.dashboard.rows import TaskRow
from pitasks.dashboard.watch import Watch
from pitasks.records.text import one_line

# A session keeps its place near the top for this long after its last task, so that the page holds still.
_LIVELY_MS = 300_000
_UNENDED_IN_BRIEF = 12
_ENDED_IN_BRIEF = 3


class Forest:
    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._rows: defaultdict[str, list[TaskRow]] = defaultdict(list)  # by the session of their tree's root
        for row in watch.tasks.values():
            *_, root = row, *self._ancestors(row)
            self._rows[root.session].append(row)

    def sessions(self, search: str, limit: int) -> tuple[list[dict[str, Any]], int]:
        """The first few that match, lively ones first, each with its tree in brief. Also how many match."""
        watch, wanted = self._watch, search.strip().casefold()
        # A child's session is shown as its branch of the tree.
        tops = {name for name, session in watch.sessions.items() if session.info.parent not in watch.tasks}
        rows = {name: self._rows.get(name, []) for name in tops | self._rows.keys()}
        if wanted:
            rows = {name: found for name in rows if (found := self._matching(name, wanted)) is not None}
        ordered = sorted(rows, key=self._place)
        return [self._describe(name, self._brief(rows[name])) for name in ordered[:limit]], len(ordered)

    def session(self, name: str) -> dict[str, Any] | None:
        """One session with all of its tasks."""
        own = [row for row in self._watch.tasks.values() if row.session == name]
        if not own and name not in self._watch.sessions:
            return None
        return self._describe(name, list({row.id: row for row in own + self._rows.get(name, [])}.values()))

    def _ancestors(self, row: TaskRow) -> Iterator[TaskRow]:
        while row.parent in self._watch.tasks:
            row = self._watch.tasks[row.parent]
            yield row

    def _matching(self, name: str, wanted: str) -> list[TaskRow] | None:
        session, rows = self._watch.sessions.get(name), self._rows.get(name, [])
        facts = (session.info.name, session.info.cwd, session.info.host, session.info.user) if session else ()
        if any(wanted in fact.casefold() for fact in (name, *facts) if fact):
            return rows
        found = [row for row in rows if wanted in f"{row.id} {row.name} {row.agent or ''} {row.state}".casefold()]
        return found or None

    def _place(self, name: str) -> tuple[bool, int, str]:
        session, since = self._watch.sessions.get(name), self._watch.now - _LIVELY_MS
        is_lively = any(not row.ended_at or row.ended_at > since for row in self._rows.get(name, []))
        return not is_lively, -session.info.opened_at if session else 0, name

    def _brief(self, rows: list[TaskRow]) -> list[TaskRow]:
        unended = sorted(
            (row for row in rows if not row.ended_at), key=lambda row: (not row.started_at, row.created_at)
        )
        ended = sorted((row for row in rows if row.ended_at), key=lambda row: row.last_moved_at)
        chosen = unended[:_UNENDED_IN_BRIEF] + ended[-_ENDED_IN_BRIEF:]
        return list({row.id: row for one in chosen for row in (one, *self._ancestors(one))}.values())

    def _describe(self, name: str, shown: list[TaskRow]) -> dict[str, Any]:
        session, rows = self._watch.sessions.get(name), self._rows.get(name) or shown
        not_kept = session.queued_not_kept if session else 0
        described = {
            "id": name,
            "label": session_label(self._watch, name),
            "state": session.info.state if session else "closed",
            "running": sum(row.state in ("running", "unreachable") for row in rows),
            "queued": sum(row.state == "queued" for row in rows) + not_kept,
            "tasks": list(_depth_first(shown)),
            "more": max(0, len(rows) - len(shown)) + not_kept,
        }
        if session:
            info = session.info
            about = [info.program, f"{info.user}@{info.host}", info.cwd]
            described["about"] = [one_line(fact, 200) for fact in about if fact]
            described |= {"pending": session.pending, "unread": session.message_states["waiting"], "cost": info.cost}
        return described


def session_label(watch: Watch, name: str) -> str:
    session = watch.sessions.get(name)
    return one_line((session and session.info.name) or name, 200)


def _depth_first(rows: list[TaskRow]) -> Iterator[tuple[int, TaskRow]]:
    """Each with its depth. Among siblings: running, then queued, then ended with the latest first."""
    ids = {row.id for row in rows}
    children = defaultdict(list)
    for row in sorted(rows, key=_order, reverse=True):
        children[row.parent if row.parent in ids else None].append(row)
    stack = [(0, row) for row in children[None]]
    while stack:
        depth, row = stack.pop()
        yield depth, row
        stack += [(depth + 1, child) for child in children[row.id]]


def _order(row: TaskRow) -> tuple[int, int, str]:
    return (2, -row.ended_at, row.id) if row.ended_at else (int(not row.started_at), row.created_at, row.id)
