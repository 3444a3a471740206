"""What a scripted model is asked and what it says, in one form for all three APIs."""

import uuid
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass
class Call:
    """A tool call. `bg_run` also finds that tool under the name that a host gives it, such as `mcp__x__bg_run`."""

    name: str
    arguments: dict = field(default_factory=dict)
    id: str = field(default_factory=lambda: f"call_{uuid.uuid4().hex[:12]}")


class Shell(Call):
    """A call of the host's own shell tool, whatever that is named."""

    def __init__(self, command):
        super().__init__("bash", {"command": command})


@dataclass
class Reply:
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    input_tokens: int = 1000
    output_tokens: int = 100


@dataclass
class Error:
    """An HTTP error. Hosts retry a 429 or a 5xx where retries are on, and never a 400."""

    message: str
    status: int = 400


class Message(NamedTuple):
    role: str  # user, assistant or tool
    text: str


@dataclass
class Request:
    api: str  # chat (pi), messages (Claude Code) or responses (Codex)
    body: dict
    headers: dict
    system: str
    messages: list[Message]
    tools: list[str]

    @property
    def model(self):
        return self.body["model"]

    @property
    def text(self):
        """The whole conversation, without the system prompt."""
        return "\n".join(message.text for message in self.messages)

    @property
    def latest(self):
        """All that was added since the model last spoke: prompts, tool results and placed messages."""
        spoke = [index for index, message in enumerate(self.messages) if message.role == "assistant"]
        return "\n".join(message.text for message in self.messages[spoke[-1] + 1 if spoke else 0 :])

    @property
    def tool_results(self):
        return [message.text for message in self.messages if message.role == "tool"]

    def tool_named(self, name):
        return next((tool for tool in self.tools if tool == name or tool.endswith((f"__{name}", f".{name}"))), name)


def as_reply(step, request):
    """A step is text, a Call, a list of Calls, a Reply, an Error, or a function from the Request to one of those."""
    if callable(step):
        return as_reply(step(request), request)
    if isinstance(step, str):
        return Reply(step)
    if isinstance(step, Call | list):
        return Reply(calls=step if isinstance(step, list) else [step])
    return step
