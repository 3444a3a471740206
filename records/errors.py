"""Every error that pitasks raises on purpose. Each has a cause and, where there is one, a fix.

People and models mend the same cause in different ways, so a cause or a fix only names an option or an action:

    Refused("it has no open stdin", "launch it with <<option:stdin>>")
    UnknownTask("there is no such task", "<<action:list tasks>> shows them")

`str(error)` is one line, "cause; fix", in the command line's terms: `--stdin`, and the entry in `ACTIONS`. Another
front end passes its own terms to `worded`. The markup is plain text, so a Lua script can write it too. Only these two
exact forms count, and anything else in a message is left as it is.
"""

import re
from collections.abc import Mapping

ACTIONS = {
    "force": "add --force",
    "give a command": "give one, as in: pitasks run -- 'make test'",
    "list all tasks": "`pitasks ps --all`",
    "list peers": "`pitasks peers`",
    "list schedules": "`pitasks cron list`",
    "list tasks": "`pitasks ps`",
    "trust": "read it, then run `pitasks trust`",
}
_REFERENCE = rf"<<(option:[a-z_]+|action:(?:{'|'.join(ACTIONS)}))>>"


def in_terms(text: str, terms: Mapping[str, str] | None = None) -> str:
    """`terms` has keys such as "option:stdin" and "action:force". What it lacks is worded for the command line."""

    def word(reference: re.Match[str]) -> str:
        kind, name = reference[1].split(":")
        return (terms or {}).get(
            reference[1], ACTIONS[name] if kind == "action" else f"--{name.rstrip('_').replace('_', '-')}"
        )

    return re.sub(_REFERENCE, word, text) if "<<" in text else text


class PitasksError(Exception):
    """The base of them all. One that comes as a single line, as a script's does, has its fix after the last "; "."""

    def __init__(self, cause: str = "", fix: str | None = None) -> None:
        if fix is None and "; " in cause:
            cause, fix = cause.rsplit("; ", 1)
        self.cause, self.fix = cause, fix or ""
        super().__init__(self.worded())

    def worded(self, terms: Mapping[str, str] | None = None) -> str:
        return in_terms(f"{self.cause}; {self.fix}" if self.fix else self.cause, terms)


class BadInput(PitasksError, ValueError):
    """An argument or a setting that can't be used as given."""


class UnknownTask(PitasksError, LookupError):
    """An id that names no task, or several."""


class Refused(PitasksError):
    """The broker understood the request and declined it. Nothing was written."""


class SessionEnded(Refused):
    """The session was closed, or another owner replaced this one."""


class BrokerError(PitasksError):
    """Redis refused the password, the command or the write."""


class BrokerDown(BrokerError, ConnectionError):
    """Redis did not answer. The request may or may not have been applied."""
