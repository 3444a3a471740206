"""What all grants share: each word of a request that names something is put to the check for its kind.

A script's kinds are in its `@open_to`, and a plain command's in commands.py. A grant has a method `_check_KIND`, which
returns the word to send, or raises. For a confined task and for an added machine, the kinds mean:

| kind | a confined task | an added machine |
|---|---|---|
| `task` | one that it launched | one that was sent to it, or that those launched |
| `task_or_this` | also itself | the same as `task` |
| `task_or_nothing` | likewise, but any other is as if it did not exist | likewise |
| `this_task`, `this_subagent` | itself | one of its tasks |
| `streamed_task` | the same as `task_or_this` | also one whose outputs were lent to it |
| `log` | `ID:…` of such a task | likewise |
| `own_session`, `own_caller` | a session that it opened, or its own as a subagent | likewise, for any of its tasks |
| `seen_session`, `caller` | also its launcher's, as a guest | likewise |
| `message` | one about such a task, or any in its own session | likewise |
| `token` | any: it is kept apart from all others | likewise, or a worker's name |
| `worker` | none | one of its workers |
| `child` | none | one that its own tasks launched |
| `ending` | none | JSON that fits `Ending` |
| `anything` | any. For a setting, or for an id that the script itself holds to the `worker` | any |
"""

import pkgutil
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import ClassVar, NamedTuple

from pitasks import broker
from pitasks.broker import keys
from pitasks.broker.door.commands import COUNTS, Commands
from pitasks.broker.requests import DECLARED, Callers, Declared, command
from pitasks.broker.scripts import Command
from pitasks.broker.wire import Wire
from pitasks.records.errors import Refused

_MOST_BLOCK_SECONDS = 10
_WITH_MANY_KEYS = ("MGET", "DEL", "UNLINK")
# Of workers/services/. Not `forward`, which reaches any port of the worker's machine.
_SERVICES = (b"input", b"log", b"outputs", b"pipe", b"screen", b"terminal")

# A script's arguments by name, each as the words that it has on the wire.
Arguments = dict[str, list[bytes]]


class Answered(NamedTuple):
    """In place of a command: the door has this reply, and Redis is not asked."""

    reply: object


@cache
def all_scripts() -> dict[str, Declared]:
    for module in pkgutil.iter_modules(broker.__path__, f"{broker.__name__}."):
        import_module(module.name)
    return DECLARED


class Grant(ABC):
    """What may pass. Each method raises `Refused` for what may not, and can ask Redis on `wire`."""

    callers: ClassVar[tuple[Callers, ...]]
    commands: ClassVar[Commands]
    summary: ClassVar[str]  # for a refusal
    is_revoked = False

    def narrow_script(self, declared: Declared, arguments: Arguments, wire: Wire) -> None:
        if declared.script.name == "invite" and arguments["service"] != [b"outputs"]:  # Nothing else is lent.
            self._check("task_or_this")(arguments["id"][0], wire)
        for argument, kinds in declared.kinds.items():
            given, columns = arguments[argument], list(declared.columns[argument])
            if kinds in ("caller", "own_caller"):
                for at in range(0, len(given), len(columns)):
                    row = slice(at, at + len(columns))
                    given[row] = self._caller(given[row], wire, only_own=kinds == "own_caller")
            elif kinds == "message":
                for message in () if self._is_own(arguments["caller"][0], wire) else given:
                    self._check("task")(message.partition(b"-")[2], wire)  # Such as result-<task>.
            else:
                for field, kind in kinds.items() if isinstance(kinds, dict) else [("", kinds)]:
                    column = slice(columns.index(field), None, len(columns))
                    given[column] = [self._check(kind)(word, wire) for word in given[column]]

    def narrow_command(self, words: list[bytes], wire: Wire) -> Command | Answered:
        name = words[0].decode()
        if name in COUNTS:
            return tuple(words)
        if name == "BLMPOP" and not 0 < float(words[1]) <= _MOST_BLOCK_SECONDS:
            raise Refused(self.summary)
        first = {"BLMPOP": 3, "LMPOP": 2}.get(name, 1)
        if first > 1 and words[first - 1] != b"1":
            raise Refused(self.summary)
        kinds = self.commands.get(name, {})
        for at in range(first, max(len(words), 2)) if name in _WITH_MANY_KEYS else [first]:
            prefix = next((key for key in kinds if words[at].startswith(key)), None)
            if prefix is None:
                raise Refused(self.summary)
            words[at] = prefix + self._check(kinds[prefix])(words[at][len(prefix) :], wire)
        return tuple(words)

    def check_channel(self, channel: bytes, wire: Wire) -> None:
        """For a subscription. A stream's token can't be guessed, so only its two ends can name it."""
        if not (named := re.fullmatch(keys.STREAM.encode() + rb"([^:]+):[0-9a-f]{32}:[01]", channel)):
            raise Refused(self.summary)
        self._check_streamed_task(named[1], wire)

    @abstractmethod
    def _is_own(self, session: bytes, wire: Wire) -> bool: ...

    @abstractmethod
    def _is_launchers(self, session: bytes, wire: Wire) -> bool: ...

    def _check(self, kind: str) -> Callable[[bytes, Wire], bytes]:
        check: Callable[[bytes, Wire], bytes] = getattr(self, f"_check_{kind}")
        return check

    def _caller(self, caller: list[bytes], wire: Wire, *, only_own: bool) -> list[bytes]:
        session, incarnation, _ = caller
        if self._is_own(session, wire):
            return caller
        if only_own or not self._is_launchers(session, wire):
            raise Refused(f"{self.summary}, and that is not its session")
        return [session, incarnation, b"guest"]

    def _check_seen_session(self, session: bytes, wire: Wire) -> bytes:
        return self._caller([session, b"", b""], wire, only_own=False)[0]

    def _check_own_session(self, session: bytes, wire: Wire) -> bytes:
        return self._caller([session, b"", b""], wire, only_own=True)[0]

    def _check_new_map(self, map_id: bytes, wire: Wire) -> bytes:
        """Its items are stored ahead of its launch, and again if that is repeated."""
        is_taken = wire.run(command(bool, "EXISTS", keys.TASK.encode() + map_id))
        return self._check("task")(map_id, wire) if is_taken else map_id

    def _check_log(self, name: bytes, wire: Wire) -> bytes:
        self._check("task_or_this")(name.partition(b":")[0], wire)
        return name

    def _check_streamed_task(self, task_id: bytes, wire: Wire) -> bytes:
        return self._check("task_or_nothing")(task_id, wire) or self._check("task")(task_id, wire)

    def _check_service(self, name: bytes, wire: Wire) -> bytes:
        if name not in _SERVICES:
            raise Refused(self.summary)
        return name

    def _check_nothing(self, rest: bytes, wire: Wire) -> bytes:
        """For a key that takes no suffix."""
        if rest:
            raise Refused(self.summary)
        return rest

    def _check_anything(self, name: bytes, wire: Wire) -> bytes:
        return name


def apart(token: bytes, holder: str) -> bytes:
    """A token that can be nobody else's. The mark goes before any slash, since that part names its wake-ups."""
    shared, slash, rest = token.partition(b"/")
    mark = f"@{holder}".encode()
    return shared.removesuffix(mark) + mark + slash + rest
