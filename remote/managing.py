"""Adding, listing and removing machines."""

import contextlib
import os
import re
import time
from collections.abc import Callable, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from pitasks.broker import fleet, tasks
from pitasks.broker.connection import Broker
from pitasks.broker.fleet import WorkerInfo
from pitasks.broker.private.added import AddedMachine, AddedMachines
from pitasks.broker.requests import each
from pitasks.machine.identity import new_token, this_machine
from pitasks.machine.patience import within
from pitasks.records.errors import BadInput, Refused
from pitasks.records.text import plural
from pitasks.remote.installing import install, root_of
from pitasks.remote.ssh import Ssh, StepFailed
from pitasks.tasks.silence import give_up_on

Progress = Callable[[str], object]
# What ssh and a ProxyCommand commonly need. None is a secret, since they are kept on disk.
_FOR_SSH = r"PATH|SSH_AUTH_SOCK|SSH_SK_PROVIDER|KRB5CCNAME|AWS_(PROFILE|(DEFAULT_)?REGION)|CLOUDSDK_CORE_PROJECT"
_JOIN_SECONDS = 60
_LEAVE_SECONDS = 15


class Listed(Struct):
    name: str
    target: str
    state: Literal["connected", "disconnected", "drained"]
    running: int
    queues: tuple[str, ...]
    trouble: str | None


def add(broker: Broker, target: str, name: str | None, queues: Sequence[str], progress: Progress) -> WorkerInfo:
    """Safe to repeat. For a machine that is there already, `target` may be its name, and no `queues` keeps them."""
    machines = machines_of(broker)
    machine = _described(machines, target, name, queues)
    ssh, is_new = Ssh(machines, machine), machines.get(machine.name) is None
    if is_new and any(worker.host == machine.name for worker in fleet.list_workers(broker)):
        raise BadInput(f"a worker already answers to {machine.name}", "give this machine another --name")
    try:
        progress(f"connecting to {machine.target}")
        ssh.connect(progress)
        install(ssh, progress)
        progress("starting its worker")
        beats = {(worker.name, worker.beat) for worker in _workers(broker, machine)}
        machines.save(machine)
        machines.stop_link(machine.name)
        return _await_worker(broker, machines, machine, beats)
    except BaseException:
        if is_new:
            with contextlib.suppress(StepFailed):
                _take_down(machines, ssh)
        raise


def _described(machines: AddedMachines, target: str, name: str | None, queues: Sequence[str]) -> AddedMachine:
    if not re.fullmatch(r"[^\s-]\S*", target) or not target.isprintable():
        raise BadInput(f"bad ssh target {target[:40]!r}", "give [user@]host, and put any option in ~/.ssh/config")
    known = machines.all()
    same = next((one for one in known if name in (None, one.name) and target in (one.name, one.target)), None)
    name, here = same.name if same else name or _default_name(target), this_machine()
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name) or fleet.queue_name(name) not in (name, here.queue):
        raise BadInput(f"{name[:40]!r} can't be a machine's name", "give a --name of letters, digits, '.', '_' and '-'")
    if not same and (other := machines.get(name)):
        raise BadInput(f"{name} is already {other.target}", f"give another --name, or `pitasks machine remove {name}`")
    shared = tuple(dict.fromkeys(map(fleet.queue_name, queues)))
    others = [one for one in known if one is not same]
    taken = {"here", here.host, here.first_host, *(one.name for one in others)}
    if name in taken or name == "default" or any(name in one.queues for one in others):
        raise BadInput(f"{name} already means something to --on", "give this machine another --name")
    for queue in shared:
        if queue in taken or queue.startswith("@"):
            raise BadInput(f"{fleet.queue_label(queue)} is another machine's own queue", "name only shared queues")
    variables = {variable: value for variable, value in os.environ.items() if re.fullmatch(_FOR_SSH, variable)}
    if same:
        return replace(same, queues=shared or same.queues, is_drained=False, variables=variables)
    return AddedMachine(name=name, id=new_token()[:10], target=target, queues=shared, variables=variables)


def _default_name(target: str) -> str:
    host = re.sub(r":\d+$", "", target.rpartition("@")[2].removeprefix("ssh://"))
    return host if re.fullmatch(r"[\d.]+", host) else host.partition(".")[0]


def _await_worker(
    broker: Broker, machines: AddedMachines, machine: AddedMachine, earlier: set[tuple[str, int]]
) -> WorkerInfo:
    deadline = time.monotonic() + _JOIN_SECONDS
    while time.monotonic() < deadline:
        machines.start_links()
        trouble = machines.trouble(machine.name)
        if trouble and trouble.startswith("can't"):
            raise Refused(trouble)
        for worker in () if trouble else _workers(broker, machine):
            is_current = worker.queues == machine.all_queues and (worker.name, worker.beat) not in earlier
            if is_current and not worker.draining and fleet.is_served(broker, machine.name):
                return worker
        time.sleep(0.05)
    log = f"~/.local/share/pitasks/{machine.id}/state/worker.log"
    raise StepFailed(f"start a worker on {machine.name}", f"none joined within {_JOIN_SECONDS}s", f"see {log} there")


def list_machines(broker: Broker) -> list[Listed]:
    machines, workers, found = machines_of(broker), fleet.list_workers(broker), []
    for machine in machines.all():
        trouble = machines.trouble(machine.name)
        running = sum(worker.running for worker in workers if worker.machine == machine.id)
        state: Literal["connected", "disconnected"] = "disconnected" if trouble else "connected"
        shown = "drained" if machine.is_drained else state
        found.append(Listed(machine.name, machine.target, shown, running, machine.queues, trouble))
    return found


def remove(broker: Broker, name: str, progress: Progress, *, force: bool) -> str | None:
    """Returns what is left for the user to do, if the machine could not be reached."""
    machines = machines_of(broker)
    machine = next((one for one in machines.all() if name in (one.name, one.target)), None)
    if machine is None:
        raise BadInput(f"there is no machine {name[:40]!r}", "`pitasks machine list` shows them")
    if (unfinished := _unfinished(broker, machine)) and not force:
        raise Refused(f"{machine.name} has {plural(len(unfinished), 'unfinished task')}", "wait, or <<action:force>>")
    machines.save(replace(machine, is_drained=True))
    why = f"its machine {machine.name} was removed"
    tasks.stop(broker, unfinished, origin="task-system", reason="cancelled", why=why, force=True)
    broker.run(each(fleet.drain(worker=worker.name, order="cancel") for worker in _workers(broker, machine)))
    within(_LEAVE_SECONDS, lambda: machines.trouble(machine.name) or not _workers(broker, machine), pause=0.05)
    ssh, left = Ssh(machines, machine), None
    try:
        machines.forget(machine)
        ssh.connect(progress)
        _take_down(machines, ssh)
    except StepFailed as error:
        left = f"{error.cause}; delete ~/.local/share/pitasks/{machine.id} there, which also stops its worker"
    for worker in _workers(broker, machine):
        give_up_on(broker, worker, why)
    return left


def _take_down(machines: AddedMachines, ssh: Ssh) -> None:
    machines.forget(ssh.machine)
    root = root_of(ssh.machine)
    code, said = ssh.run(f"chmod -R u+w {root}; rm -rf {root}")
    ssh.disconnect()
    if code:
        raise StepFailed(f"delete its files on {ssh.machine.name}", said, "")


def _workers(broker: Broker, machine: AddedMachine) -> list[WorkerInfo]:
    return [worker for worker in fleet.list_workers(broker) if worker.machine == machine.id]


def _unfinished(broker: Broker, machine: AddedMachine) -> list[str]:
    names = [worker.name for worker in _workers(broker, machine)]
    queued, assigned = fleet.queued_and_assigned(broker, list(machine.own_queues), 0, names)
    states = filter(None, tasks.states(broker, [*queued, *assigned, *fleet.blocked_tasks(broker)]))
    # A map that only this machine can run would go on making items.
    its = [one for one in states if one.id in assigned or one.queue in machine.own_queues]
    return sorted({one.group if one.group and one.queue in machine.own_queues else one.id for one in its})


def machines_of(broker: Broker) -> AddedMachines:
    if not broker.embedded:
        fix = "run `pitasks-worker` on the other machine, or unset PITASKS_URL"
        raise BadInput(f"machines are added to the private broker, and this is {broker.address}", fix)
    return AddedMachines(broker.embedded.home)
