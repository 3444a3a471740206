"""A door refuses any script that isn't opened to its caller, so each one that a worker uses must say so."""

import pkgutil
from importlib import import_module
from types import CodeType, FunctionType, ModuleType

import pytest

import pitasks.workers
from pitasks.broker.door.grant import all_scripts
from pitasks.broker.door.machine_grant import MachineGrant
from pitasks.broker.door.task_grant import TaskGrant
from pitasks.broker.requests import Declared

# What an added machine's worker never calls, and what only leads to such things.
NOT_ON_AN_ADDED_MACHINE = (
    "pitasks.broker.connection",
    "pitasks.broker.migration",
    "pitasks.broker.private",
    "pitasks.broker.schedules",
    "pitasks.broker.sessions.sweep_sessions",
    "pitasks.broker.strays",
    "pitasks.schedules",
    "pitasks.tasks.leases",
    "pitasks.workers.duties.machine",
    "pitasks.workers.duties.private_",
)


def names_in(code):
    return {*code.co_names}.union(*(names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def scripts_within_reach(things):
    """Follows the names in our own functions and classes."""
    seen, found = set(), set()
    while things:
        thing = things.pop()
        if isinstance(thing, Declared):
            found.add(thing)
        if not isinstance(thing, type | FunctionType) or thing in seen:
            continue
        seen.add(thing)
        name = f"{thing.__module__}.{thing.__qualname__}"
        if not name.startswith("pitasks.") or name.startswith(NOT_ON_AN_ADDED_MACHINE):
            continue
        if isinstance(thing, type):
            things += vars(thing).values()
            continue
        names = names_in(thing.__code__)
        used = [thing.__globals__.get(name) for name in names]
        things += [*used, getattr(thing, "__wrapped__", None)]
        things += [vars(one).get(name) for one in used if isinstance(one, ModuleType) for name in names]
    return found


def test_each_script_that_a_worker_uses_is_open_to_workers():
    modules = [import_module(one.name) for one in pkgutil.walk_packages(pitasks.workers.__path__, "pitasks.workers.")]
    modules = [one for one in modules if not one.__name__.startswith(NOT_ON_AN_ADDED_MACHINE)]
    things = [thing for module in modules for thing in vars(module).values()]
    things += [part for thing in things if type(thing).__name__ == "Stage" for part in thing]
    used = {declared.script.name: declared for declared in scripts_within_reach(things)}
    assert {"claim", "finish", "append_log", "release_packs", "spend"} <= used.keys()
    closed = {name for name, declared in used.items() if not declared.callers}
    assert closed <= {"send_mail", "resend"}, "give each an @open_to"  # A mailbox has these, for people.


def test_an_open_script_says_what_its_arguments_name():
    for name, declared in all_scripts().items():
        naming = declared.columns.keys() & {"worker", "id", "ids", "session", "caller", "token"}
        assert not declared.callers or naming <= declared.kinds.keys() <= declared.columns.keys(), name


@pytest.mark.parametrize("grant", [TaskGrant, MachineGrant])
def test_a_grant_knows_each_kind(grant):
    kinds = [kind for one in all_scripts().values() if one.callers in grant.callers for kind in one.kinds.values()]
    kinds = [each for kind in kinds for each in (kind.values() if isinstance(kind, dict) else [kind])]
    kinds += [kind for by_key in grant.commands.values() for kind in by_key.values()]
    assert {kind for kind in kinds if not hasattr(grant, f"_check_{kind}")} == {"caller", "own_caller", "message"}
