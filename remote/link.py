"""The process that joins one added machine to the private broker. Its argument is the machine's name, and its stdin
is its lock.

It serves the machine's door on a socket, has ssh carry that socket there, and connects again whenever ssh fails. It
leaves when it is no longer wanted, or is out of date. The private worker then starts another if need be.
"""

import contextlib
import os
import re
import resource
import socket
import sys
import threading
import time
from pathlib import Path

import msgspec

from pitasks.broker.address import Address
from pitasks.broker.door.grant import all_scripts
from pitasks.broker.door.machine_grant import MachineGrant
from pitasks.broker.door.serving import serve
from pitasks.broker.private.added import AddedMachine, AddedMachines
from pitasks.broker.private.embedded import Embedded
from pitasks.broker.requests import read_all_scripts
from pitasks.broker.sealing import keys_for
from pitasks.machine import daemons
from pitasks.machine.installation import Installation
from pitasks.records.errors import PitasksError
from pitasks.remote.attach import Greeting
from pitasks.remote.installing import SSH_FAILED, build_name, build_of, install
from pitasks.remote.ssh import Session, Ssh, StepFailed, Unreachable
from pitasks.remote.terms import Terms

_MOST_CONNECTIONS = 512
_LOOK_SECONDS = 0.2
# Long enough for the private worker to restart a server that has died.
_NO_SERVER_SECONDS = 5
_LONGEST_PAUSE_SECONDS = 5
# After a failure that the network won't mend. A refused login, tried often, gets an address banned.
_LONGEST_REST_SECONDS = 600


class Link:
    def __init__(self, machines: AddedMachines, machine: AddedMachine) -> None:
        self._machines, self._machine, self._embedded = machines, machine, Embedded(machines.home)
        self._ssh = Ssh(machines, machine)
        self._door = machines.socket(machine, "door")

    def run(self) -> None:
        installation = Installation()
        for read_now in (all_scripts, read_all_scripts, build_name):  # An upgrade replaces the files.
            read_now()
        self._door.unlink(missing_ok=True)
        listener = socket.create_server(str(self._door), family=socket.AF_UNIX)
        self._door.chmod(0o600)
        threads = [threading.Thread(target=self._accept, args=[listener]), threading.Thread(target=self._stay_linked)]
        for thread in threads:
            thread.daemon = True
            thread.start()
        seen_server_at = time.monotonic()
        while all(map(threading.Thread.is_alive, threads)) and self._is_wanted() and not installation.was_replaced():
            if self._embedded.server.exists():
                seen_server_at = time.monotonic()
            elif time.monotonic() - seen_server_at > _NO_SERVER_SECONDS:
                break
            time.sleep(_LOOK_SECONDS)
        # Its successor takes the connection over, which spares a login.
        if not self._embedded.server.exists():
            self._ssh.disconnect()

    def _is_wanted(self) -> bool:
        is_in_place = daemons.is_ours(self._machines.lock(self._machine.name)) and self._door.exists()
        return is_in_place and not self._embedded.serves_another_version()

    def _note(self, trouble: str) -> None:
        with contextlib.suppress(OSError):
            if self._machines.note_trouble(self._machine.name, trouble):
                print(time.strftime("%F %T"), trouble or "connected", flush=True)

    def _accept(self, listener: socket.socket) -> None:
        grant, address = MachineGrant(self._machine, Terms()), Address(self._embedded.url)
        while True:
            connection, _ = listener.accept()
            if threading.active_count() > _MOST_CONNECTIONS:
                connection.close()
            else:
                threading.Thread(target=serve, args=(connection, address, grant), daemon=True).start()

    def _stay_linked(self) -> None:
        pause = 0.0
        while True:
            began = time.monotonic()
            try:
                self._ssh.connect()
                if not self._attach():
                    install(self._ssh, lambda doing: self._note(f"it is being upgraded: {doing}"))
                    self._attach(must_work=True)
            except Unreachable as error:
                self._note(str(error))
                has_lasted = time.monotonic() - began > _LONGEST_PAUSE_SECONDS
                pause = 0.1 if has_lasted else min(2 * pause + 0.1, _LONGEST_PAUSE_SECONDS)
            except PitasksError as error:
                self._note(str(error))
                pause = min(4 * pause + 2, _LONGEST_REST_SECONDS)
            time.sleep(pause)

    def _attach(self, *, must_work: bool = False) -> bool:
        """Lasts until the session fails, and raises why. False if this build can't be run there."""
        machine, build = self._machine, build_of(self._machine)
        line = f"test -e {build}/complete && exec {build}/bin/python -I -m pitasks.remote.attach"
        with self._ssh.session(line) as session:
            greeting = Greeting(machine.name, machine.id, machine.queues, keys_for(machine.all_queues))
            session.send(msgspec.json.encode(greeting) + b"\n")
            if place := session.hear():
                self._forward(place)
                self._keep_serving(session)
            code, said = session.outcome()
        if place or code == SSH_FAILED:
            raise Unreachable(f"reach {machine.name}", said or "the connection dropped", "it is being tried again")
        if must_work:
            raise StepFailed(f"run pitasks on {machine.name}", said, "remove the machine, and add it again")
        return False

    def _forward(self, place: str) -> None:
        step = f"open a socket on {self._machine.name}"
        if not re.fullmatch(r"/[\w./-]+", place, re.ASCII):
            raise StepFailed(step, f"it named {place!r}", "remove the machine, and add it again")
        if complaint := self._ssh.forward(place, self._door):
            if "forwarding request failed" not in complaint:
                raise Unreachable(step, complaint, "it is being tried again")
            fix = "its sshd must allow that: set `AllowStreamLocalForwarding yes` and `AllowTcpForwarding yes` there"
            raise StepFailed(step, complaint, fix)

    def _keep_serving(self, session: Session) -> None:
        name = self._machine.name
        while True:
            now = self._machines.get(name)
            is_at_work = now and not now.is_drained and not self._embedded.is_stopped_on_purpose()
            session.send(b"serve\n" if is_at_work else b"rest\n")
            if (said := session.hear()) is None:
                return
            self._note(said and str(StepFailed(f"start a worker on {name}", said, "mend that there")))
            time.sleep(1)


def main() -> None:
    machines = AddedMachines(Path(os.environ["PITASKS_DAEMON"]))
    with contextlib.suppress(ValueError, OSError):  # Each connection takes two, and macOS starts with 256.
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (4 * _MOST_CONNECTIONS, hard))
    if machine := machines.get(sys.argv[1]):
        Link(machines, machine).run()
    os._exit(0)


if __name__ == "__main__":
    main()
