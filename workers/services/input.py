"""Writes a stream to a task's stdin, after the input that the worker already has. It leaves that stdin open."""

import os
import select
import time
from functools import partial

from pitasks.broker.stored import Stop
from pitasks.broker.streams import StreamBroken, StreamRefused
from pitasks.broker.streams.duplex import wait_for
from pitasks.records import limits
from pitasks.records.errors import Refused
from pitasks.workers.run_context import RunContext
from pitasks.workers.service_call import Call


def serve(call: Call) -> None:
    run = call.running()
    call.stream.counts_silence = "connected"  # A task is not stopped because its own worker is cut off.
    while (descriptor := call.on_loop(partial(_stdin_if_free, call))) is None:
        time.sleep(0.005)
    try:
        for piece in call.stream:
            _write(call, descriptor, memoryview(piece))
    except BrokenPipeError:
        raise Refused(f"task {run.id} has closed its stdin") from None
    except (StreamBroken, StreamRefused) as error:
        has_died = isinstance(error, StreamBroken) and call.stream.silent_seconds < limits.STREAM_PATIENCE_SECONDS
        call.on_loop(partial(run.child.write, b"") if has_died else partial(_cut_short, run, error))
        raise
    finally:
        os.close(descriptor)


def _cut_short(run: RunContext, cause: Exception) -> None:
    """With its stdin closed, it would take a part for the whole."""
    run.stop(Stop("failed", why=f"its stdin was cut short: {cause}"))


def _stdin_if_free(call: Call) -> int | None:
    run = call.running()
    return run.child.copy_of_stdin() if run.child.pid and not run.is_behind_on_input else None


def _write(call: Call, descriptor: int, unwritten: memoryview) -> None:
    while unwritten:
        try:
            unwritten = unwritten[os.write(descriptor, unwritten) :]
        except BlockingIOError:
            if not wait_for([(descriptor, select.POLLOUT)], 1):
                call.running()  # A daemon that it left may hold the pipe open.
