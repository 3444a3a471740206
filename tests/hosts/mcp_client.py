"""The SDK's own client, on a real `pitasks mcp` process, for code that is not async."""

import contextlib
import os
import re
import sys
from functools import partial

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

from tests.parts import BIN


def ids_in(text):
    """The ids of the tasks that a text names, in order."""
    return re.findall(r'(?:[Tt]ask|[Ss]ubagent) (\w+) "', text)


class McpClient:
    """`options` are the SDK client's."""

    def __init__(self, cwd, env=None, argv=(str(BIN / "pitasks"), "mcp"), **options):
        server = StdioServerParameters(command=argv[0], args=argv[1:], cwd=cwd, env={**os.environ, **(env or {})})
        self._client = Client(stdio_client(server, errlog=sys.__stderr__), **options)
        self._stack = contextlib.ExitStack()

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self._portal = stack.enter_context(start_blocking_portal())
            stack.enter_context(self._portal.wrap_async_context_manager(self._client))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self.close()

    def close(self):
        self._stack.close()

    def tools(self):
        return self._portal.call(self._client.list_tools).tools

    def start(self, tool, /, **arguments):
        """A future for the call's result. Cancelling it cancels the call."""
        return self._portal.start_task_soon(partial(self._client.call_tool, tool, arguments))

    def call(self, tool, /, **arguments):
        return self._text(tool, arguments, is_error=False)

    def error(self, tool, /, **arguments):
        return self._text(tool, arguments, is_error=True)

    def launch(self, command, **options):
        return ids_in(self.call("bg_run", command=command, **options))[0]

    def _text(self, tool, arguments, is_error):
        result = self.start(tool, **arguments).result()
        assert result.is_error == is_error, result.content[0].text
        return result.content[0].text
