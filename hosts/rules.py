"""What a host would let its own shell do. A model's tasks get no more."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from pitasks.agents.plan import Plan
from pitasks.records.sandbox import Sandbox
from pitasks.records.shell import HostShell


class Ruling(NamedTuple):
    action: Literal["allow", "ask", "deny"]
    reason: str = ""
    # Once allowed or confirmed, the command runs outside the host's sandbox.
    unsandboxed: bool = False
    rewritten: str | None = None  # the line that the host would run in its place
    # A rule that names this command allows it, or the person has, so the guard has nothing to add.
    is_deliberate: bool = False

    def as_written(self) -> "Ruling":
        """For where a rewritten line is of no use."""
        if self.rewritten is None or self.action != "allow":
            return self
        return Ruling("ask", "The host would rewrite this before running it, which can't be done here")


class HostRules:
    """As they stand during one tool call. These are for a client that has none; each program has a subclass."""

    def sandbox(self) -> Sandbox | None:
        return None

    def shell(self) -> HostShell | None:
        return None

    def has_rules(self) -> bool:
        """Whether there is any command that it would forbid, ask about or confine."""
        return False

    def on_command(self, line: str, *, unsandboxed: bool) -> Ruling:
        """For a line typed into the host's shell, in the call's directory. The model may ask to leave the sandbox."""
        return Ruling("allow")

    def on_commands(self, lines: Sequence[str], *, unsandboxed: bool) -> list[Ruling]:
        """The same for each of a map's lines. A host that asks the person itself does so once for them all."""
        return [self.on_command(line, unsandboxed=unsandboxed) for line in lines]

    def forbids(self, line: str) -> Ruling:
        """For text that may be no command at all. Only a denial counts, so nobody is to be asked about it."""
        return self.on_command(line, unsandboxed=False)

    def on_writes(self, paths: Sequence[str]) -> Ruling:
        """What rules about files say, beyond the verdict on the command that writes these."""
        return Ruling("allow")

    def on_subagent(self, plan: Plan, cwd: str) -> Ruling:
        """May narrow the plan. Whatever it says, the subagent gets `sandbox`."""
        return Ruling("allow")


class UnknownRules(HostRules):
    """For a host that has rules, and can't be asked what they say."""

    def __init__(self, reason: str) -> None:
        self._ruling = Ruling("ask", reason)

    def has_rules(self) -> bool:
        return True

    def on_command(self, line: str, *, unsandboxed: bool) -> Ruling:
        return self._ruling

    def on_subagent(self, plan: Plan, cwd: str) -> Ruling:
        return self._ruling
