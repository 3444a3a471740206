"""A client's side of a task's terminal."""

from collections.abc import Iterable

from pitasks.broker import tasks
from pitasks.broker.connection import Broker
from pitasks.records.errors import Refused
from pitasks.records.keyboard import bytes_of_key
from pitasks.records.text import for_model

# On a terminal's stream, a viewer's piece is this and then keys, or else its size as JSON.
KEYS = b"k"
_MOST_SCREEN_BYTES = 4 << 20


def has_terminal(details: tasks.Details) -> bool:
    return bool(details.about.options.get("tty")) and not details.state.map


def check_terminal(details: tasks.Details) -> None:
    if not has_terminal(details):
        raise Refused(f"task {details.state.id} has no terminal", "launch it with <<option:tty>>")


def check_keys(broker: Broker, task_id: str, keys: Iterable[str]) -> list[bytes]:
    encoded = list(map(bytes_of_key, keys))
    check_terminal(tasks.look_at(broker, task_id))
    return encoded


def press(broker: Broker, task_id: str, keys: Iterable[str]) -> None:
    """Each is an input of its own, so that Esc and a letter are not read as one key."""
    for key in check_keys(broker, task_id, keys):
        tasks.send_input(broker, task_id, key)


def screen(broker: Broker, details: tasks.Details, *, settled: bool = False) -> str | None:
    """None unless the task is running on a terminal, and its worker answers."""
    if not has_terminal(details) or details.state.phase != "started":
        return None
    from pitasks.broker.streams import StreamBroken, open_stream  # Few tasks need it.

    shown = b""
    try:
        with open_stream(broker, details.state.id, "screen", settled, seconds=2) as stream:
            while len(shown) < _MOST_SCREEN_BYTES and (piece := stream.receive(5)):
                shown += piece
    except (StreamBroken, Refused, TimeoutError):
        return None
    return for_model(shown)
