"""Another machine, behind a real sshd with scratch keys, a scratch home and a scratch ssh config.

    with Sshd("big") as big:
        subprocess.run([big.ssh, "big", "cat"], ...)
        monkeypatch.setenv("PATH", big.path)  # Now a plain `ssh big` reaches it.

Under root, it belongs to an ordinary user and has a host name of its own. `network=True`, which needs root, also puts
it in a network namespace, at the end of a cable that can be pulled.
"""

import contextlib
import os
import pwd
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import psutil

from tests.ordinary_user import as_ordinary_user
from tests.parts import free_port, until

_NEAR, _FAR = "10.78.0.1", "10.78.0.2"
_HOLD = ["sh", "-c", "ip link set lo up && echo up && exec cat"]


class Sshd:
    def __init__(self, name="big", *, network=False, env=None):
        """`env` is what a login there has, beside HOME."""
        self.name, self._holders, self._process = name, [], None
        self.folder = Path(tempfile.mkdtemp(prefix="pt-ssh-", dir="/tmp"))
        self.folder.chmod(0o755)
        self.home, self.ssh, self.config = self.folder / "home", self.folder / "bin" / "ssh", self.folder / "config"
        self.path = f"{self.ssh.parent}:{os.environ['PATH']}"
        self._near, self._far = self._lay_cable() if network else ([], [])
        self._write_files(_FAR if network else "127.0.0.1", free_port(), {"HOME": self.home, **(env or {})})
        self._account = []
        if os.geteuid() == 0:
            bwrap, *rest = as_ordinary_user(self.home)
            # With processes of its own, all that it started ends with it, as at a real shutdown.
            apart = ["--unshare-uts", "--hostname", name, "--unshare-pid"]
            self._account = [bwrap, *apart, *rest[:4], "--proc", "/proc", *rest[4:]]
            for path in (self.home / ".sshd").iterdir():
                os.chown(path, self.home.stat().st_uid, -1)
        try:
            self.start()
        except BaseException:
            self.close()
            raise

    def _lay_cable(self):
        """Both ends are namespaces, so that this machine's own network is left alone."""
        for _ in range(2):
            self._holders.append(
                subprocess.Popen(["unshare", "--net", *_HOLD], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            )
            assert self._holders[-1].stdout.readline() == b"up\n"
        near, far = (["nsenter", "--target", str(holder.pid), "--net"] for holder in self._holders)
        _ip(near, f"link add name cable type veth peer name cable netns {self._holders[1].pid}")
        for end, address in ((near, _NEAR), (far, _FAR)):
            _ip(end, f"address add {address}/24 dev cable", "link set cable up")
        return near, far

    def _write_files(self, address, port, env):
        own, key = self.home / ".sshd", self.folder / "key"
        own.mkdir(parents=True)
        for path in (key, own / "key"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
        shutil.copy(f"{key}.pub", own / "authorized")
        variables = " ".join(f'"{name}={value}"' for name, value in env.items())
        (own / "config").write_text(
            f"ListenAddress {address}:{port}\nHostKey {own}/key\nAuthorizedKeysFile {own}/authorized\nPidFile none\n"
            "StrictModes no\nUsePAM no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"
            f"SetEnv {variables}\n"
        )
        (self.folder / "known_hosts").write_text(f"{self.name} {(own / 'key.pub').read_text()}")
        user = "ordinary" if os.geteuid() == 0 else pwd.getpwuid(os.geteuid()).pw_name
        self.config.write_text(
            f"Host {self.name}\nHostName {address}\nPort {port}\nUser {user}\nHostKeyAlias {self.name}\n"
            f"Host *\nIdentityFile {key}\nIdentitiesOnly yes\nIdentityAgent none\n"
            f"UserKnownHostsFile {self.folder}/known_hosts\n"
        )
        self.ssh.parent.mkdir()
        words = [*self._near, shutil.which("ssh"), "-F", str(self.config)]
        self.ssh.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
        self.ssh.chmod(0o755)

    def start(self):
        log = self.folder / "sshd.log"
        command = [*self._far, *self._account, "/usr/sbin/sshd", "-D", "-e", "-f", self.home / ".sshd" / "config"]
        with log.open("w") as errors:
            self._process = subprocess.Popen(command, env={"PATH": os.defpath}, stdin=subprocess.DEVNULL, stderr=errors)
        until(lambda: "listening" in log.read_text() or self._process.poll() is not None, "sshd")
        assert self._process.poll() is None, log.read_text()

    def run(self, line, *, code=0, **options):
        """Runs a shell line there, and returns what it printed."""
        options.setdefault("input", "")
        done = subprocess.run([self.ssh, self.name, line], capture_output=True, text=True, timeout=60, **options)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout

    def processes(self):
        return psutil.Process(self._process.pid).children(recursive=True)

    def unplug(self):
        """No packet passes, and neither end is told."""
        _ip(self._far, f"address del {_FAR}/24 dev cable")

    def plug_in(self):
        _ip(self._far, f"address add {_FAR}/24 dev cable")

    def power_off(self):
        if self._process and self._process.poll() is None:
            family = self.processes()
            for process in [*family, self._process]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            self._process.wait()
            until(lambda: not any(map(_is_running, family)), "its processes to end")

    def close(self):
        self.power_off()
        for holder in self._holders:
            holder.communicate()
        shutil.rmtree(self.folder)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()


def _ip(end, *lines):
    subprocess.run([*end, "ip", "-batch", "-"], input="\n".join(lines), text=True, check=True)


def _is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
