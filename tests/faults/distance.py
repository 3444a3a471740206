"""Makes a test's own server on loopback seem far away. The proxy is a process, so it takes no turn from the caller."""

import asyncio
import contextlib
import subprocess
import sys


@contextlib.contextmanager
def far_away(port, round_trip_ms):
    """Yields another port for the same server. It delays what is sent, and does not limit how much."""
    if not round_trip_ms:
        yield port
        return
    command = [sys.executable, __file__, str(port), str(round_trip_ms)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as proxy:  # It ends with its stdin.
        yield int(proxy.stdout.readline())


async def _carry(source, sink, delay):
    loop = asyncio.get_running_loop()
    with contextlib.suppress(OSError):
        while data := await source.read(1 << 20):
            loop.call_later(delay, lambda data=data: sink.is_closing() or sink.write(data))
    loop.call_later(delay, sink.close)


async def _serve(port, delay):
    async def connect(from_client, to_client):
        await asyncio.sleep(2 * delay)  # TCP's own handshake
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
        with contextlib.suppress(asyncio.CancelledError):  # at the end
            await asyncio.gather(_carry(from_client, to_server, delay), _carry(from_server, to_client, delay))

    server = await asyncio.start_server(connect, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(_serve(int(sys.argv[1]), float(sys.argv[2]) / 2000))
