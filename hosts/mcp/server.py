"""The protocol, on the official SDK. Tools block, so each call runs on a thread of its own."""

import asyncio
import contextlib
import io
import json
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import anyio
import anyio.lowlevel
import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from pitasks.hosts.conversation import Answer, McpConversation, McpRequest
from pitasks.hosts.mcp.clients import Clients
from pitasks.hosts.tools.calls import DECLINED, AsksAboutSetup, NeedsConfirmation, Reply, is_child
from pitasks.hosts.tools.table import BY_NAME, INSTRUCTIONS, failure
from pitasks.records.errors import PitasksError
from pitasks.records.version import VERSION

Context = ServerRequestContext[Any]

_START_DIRECTORY = os.getcwd()
# A client sends only its latest answers, so it is given an earlier yes to hand back.
_CONFIRMED = "confirmed"
# Clients give up on a call that has been silent for long.
_PROGRESS_SECONDS = 20
# With these, Codex sends its sandbox and its own program's path with each call.
_EXPERIMENTAL: dict[str, dict[str, Any]] = {"codex/sandbox-state": {}, "codex/sandbox-launcher": {}}


class _Server(Server[Any]):
    def get_capabilities(self, *arguments: Any, **options: Any) -> types.ServerCapabilities:
        """The SDK's own option for them does not reach `server/discover`."""
        return super().get_capabilities(*arguments, **options).model_copy(update={"experimental": _EXPERIMENTAL})


class _Wire(io.TextIOWrapper):
    """Our stdout. It tells when a reply has been written, since nothing in it is acknowledged before that."""

    def __init__(self) -> None:
        super().__init__(os.fdopen(os.dup(1), "wb"), encoding="utf-8", newline="\n")
        os.dup2(2, 1)  # A stray print must not break the protocol.
        self.once_written: dict[types.RequestId | None, Callable[[], None]] = {}
        self.writing = threading.Lock()

    def write(self, line: str) -> int:
        with self.writing:
            length = super().write(line)
            self.flush()
            message = json.loads(line) if self.once_written else {}
            if "result" in message and (written := self.once_written.pop(message["id"], None)):
                written()
        return length


class _Flushed(anyio.AsyncFile[str]):
    async def flush(self) -> None:
        """`_Wire.write` has done it, which saves a second trip to a thread."""


class McpServer:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._wire = _Wire()
        self._threads = ThreadPoolExecutor(max_workers=256)

    def run(self) -> None:
        asyncio.run(self._serve())

    async def _serve(self) -> None:
        server = _Server(
            "pitasks", version=VERSION, instructions=INSTRUCTIONS, on_list_tools=self._list, on_call_tool=self._call
        )
        async with stdio_server(stdout=_Flushed(self._wire)) as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    async def _list(self, context: Context, params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        tools = [
            types.Tool(
                name=tool.name,
                description=tool.description,
                input_schema=tool.schema,
                annotations=types.ToolAnnotations(read_only_hint=True) if tool.read_only else None,
            )
            for tool in self._clients.tools(_client_name(context))
        ]
        return types.ListToolsResult(tools=tools)

    async def _call(
        self, context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        if params.name not in BY_NAME:
            raise MCPError(types.INVALID_PARAMS, f"there is no tool {params.name[:60]!r}")
        request, meta = _request(context, params), context.meta or {}
        try:
            conversation = self._clients.conversation(_client_name(context), meta)
        except PitasksError as error:
            return _result(Answer(failure(error).text, is_error=True))
        answers = dict(params.input_responses or {})
        while True:
            request.confirmed = _has_agreed(answers.get("consent")) or params.request_state == _CONFIRMED
            request.allows_setup = _has_agreed(answers["setup"]) if "setup" in answers else None
            try:
                declined = "consent" in answers and not request.confirmed
                answer = await self._answer(context, conversation, request, declined=declined)
            except NeedsConfirmation as question:
                about = "setup" if isinstance(question, AsksAboutSetup) else "consent"
                form = _form(conversation.pages(str(question)))
                if context.protocol_version in MODERN_PROTOCOL_VERSIONS:  # The client asks, and then calls again.
                    asking: types.InputRequests = {about: types.ElicitRequest(params=form)}
                    state = _CONFIRMED if request.confirmed else None
                    return types.InputRequiredResult(input_requests=asking, request_state=state)
                answers[about] = await _ask(context, form)
            else:
                self._wire.once_written[context.request_id] = partial(conversation.sent, request, answer)
                return _result(answer)

    async def _answer(
        self, context: Context, conversation: McpConversation, request: McpRequest, declined: bool
    ) -> Answer:
        def work() -> Answer:
            with self._wire.writing:  # What the last reply held is acknowledged before this call looks.
                pass
            reply = Reply(DECLINED, is_error=True) if declined else conversation.call(request)
            if request.cancellation.event.is_set():
                reply.release()
                raise InterruptedError("the client cancelled the call")
            return conversation.answer(request, reply)

        def give_up() -> None:
            request.cancellation.cancel()
            if not job.exception():
                conversation.lost(request, job.result())

        job = self._threads.submit(work)
        working, waited = asyncio.wrap_future(job), 0
        try:
            while not (await asyncio.wait([working], timeout=_PROGRESS_SECONDS))[0]:
                waited += _PROGRESS_SECONDS
                await context.session.report_progress(waited)
            await anyio.lowlevel.checkpoint_if_cancelled()  # or the SDK would drop the answer without a word
        except asyncio.CancelledError:
            request.cancellation.event.set()
            working.add_done_callback(asyncio.Future.exception)  # Nobody is left to hear of it.
            threading.Thread(target=give_up, daemon=True).start()
            raise
        return working.result()


def _client_name(context: Context) -> str:
    return context.session.client_params.client_info.name if context.session.client_params else ""


def _request(context: Context, params: types.CallToolRequestParams) -> McpRequest:
    meta: dict[str, Any] = dict(context.meta or {})
    capabilities = context.session.client_capabilities
    asks = capabilities.elicitation if capabilities else None
    return McpRequest(
        name=params.name,
        arguments=params.arguments or {},
        id=str(meta.get("claudecode/toolUseId") or meta.get("callId") or context.request_id),
        cwd=_START_DIRECTORY,
        meta=meta,
        can_ask=asks is not None and (asks.form is not None or asks.url is None) and not is_child(),
    )


def _form(pages: list[str]) -> types.ElicitRequestFormParams:
    """A form with no field would be accepted unseen by a client that runs without approvals."""
    choice, count = {"type": "boolean", "default": False}, len(pages)
    message, fields = pages[0], {"allow": choice | {"title": "Run it"}}
    if count > 1:
        message = f"This question has {count} parts. Nothing runs unless you allow them all."
        # Clients show fields in the order of their names, and `allow` must stay among them.
        names = ["allow", *(f"allow_{number:05}" for number in range(2, count + 1))]
        fields = {
            name: choice | {"title": f"Allow part {number}", "description": page}
            for number, (name, page) in enumerate(zip(names, pages, strict=True), 1)
        }
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    return types.ElicitRequestFormParams(message=message, requested_schema=schema)


async def _ask(context: Context, form: types.ElicitRequestFormParams) -> types.ElicitResult:
    with contextlib.suppress(MCPError):
        return await context.session.elicit_form(form.message, form.requested_schema, context.request_id)
    return types.ElicitResult(action="cancel")


def _has_agreed(consent: object) -> bool:
    if not isinstance(consent, types.ElicitResult):
        return False
    answers = {"allow": False, **(consent.content or {})}
    return consent.action == "accept" and all(answer is True for answer in answers.values())


def _result(answer: Answer) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=answer.text)], is_error=answer.is_error)
