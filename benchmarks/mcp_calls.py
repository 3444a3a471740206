"""Tool calls through the SDK's client, in a new session and in one with a full list."""

import tempfile
import time

from benchmarks.harness import median_ms, print_table, scratch_server
from tests.hosts.mcp_client import McpClient, ids_in
from tests.parts import Worker


def measure(client, lines, repeats):
    [counted] = ids_in(client.call("bg_run", command=f"seq {lines}", wait=True))
    sleepers = []

    def expect(text, tool, **arguments):
        reply = client.call(tool, **arguments)
        assert text in reply, reply

    calls = {
        "bg_run": lambda: sleepers.append(client.launch("sleep 600")),
        "bg_status": lambda: expect(sleepers[-1], "bg_status"),
        "bg_status of one": lambda: expect("completed", "bg_status", id=counted),
        "bg_kill, to its result": lambda: expect("Killed by orchestrator", "bg_kill", id=sleepers.pop()),
        "bg_run with wait, to its result": lambda: expect("\nhi\n", "bg_run", command="echo hi", wait=True),
        "bg_logs, last lines": lambda: expect(f"\n{lines}\n", "bg_logs", id=counted),
        "bg_logs with grep": lambda: expect("\n77: 77\n", "bg_logs", id=counted, grep="^77$"),
        "peer_list": lambda: expect("No other session", "peer_list"),
    }
    return {name: median_ms(call, repeats) for name, call in calls.items()}


def main(repeats=20):
    with scratch_server() as server, Worker(server.url), tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        with McpClient(folder) as client:
            assert client.tools()
            start = 1000 * (time.perf_counter() - began)
            small = measure(client, 1000, repeats)
            for _ in range(100):
                client.launch("sleep 600")
                client.call("bg_run", command="true", wait=True)
            large = measure(client, 100_000, repeats)
    rows = [("start, to the list of tools", start, None), *((name, small[name], large[name]) for name in small)]
    print_table(("MCP, median ms", "new session; a log of 1,000 lines", "200 tasks listed; 100,000 lines"), rows)


if __name__ == "__main__":
    main()
