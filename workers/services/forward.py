"""One connection to a port on the loopback address of the machine that runs the task."""

import contextlib
import socket

from pitasks.records.errors import Refused
from pitasks.tasks.splicing import splice
from pitasks.workers.service_call import Call


def serve(call: Call) -> None:
    call.running()
    port = call.request(int)
    try:
        connection = socket.create_connection(("localhost", port), 5)
    except OSError as error:
        cause = f"nothing answers at port {port} on {call.worker.plan.host}: {error.strerror or error}"
        raise Refused(cause) from None
    with connection, contextlib.suppress(OSError):
        splice(connection, call.stream)
