"""What `machine add` refuses, and how it fails. Nothing here gets as far as a finished install."""

import pytest

from tests.faults.helpers import needs
from tests.parts import pitasks
from tests.ssh import Sshd

pytestmark = needs("ssh", "-V")


@pytest.fixture
def big(monkeypatch):
    with Sshd("big", env={"PIP_NO_INDEX": "1", "PIP_CONFIG_FILE": "/dev/null"}) as sshd:
        monkeypatch.setenv("PATH", sshd.path)
        yield sshd


def refusal(*arguments, code=125):
    done = pitasks("machine", *arguments)
    assert (done.returncode, done.stdout) == (code, ""), done.stderr
    return done.stderr.splitlines()[-1]


def test_bad_input_is_refused_before_ssh_runs(big, monkeypatch):
    assert "bad ssh target" in refusal("add", "--", "-oProxyCommand=true", code=2)
    assert "can't be a machine's name" in refusal("add", "big", "--name", "../up", code=2)
    assert "already means something" in refusal("add", "big", "--name", "default", code=2)
    assert "another machine's own queue" in refusal("add", "big", "here", code=2)
    assert "there is no machine 'big'" in refusal("remove", "big", code=2)
    assert "private broker" in refusal("add", "big", "--url", "unix:///nowhere", code=2)
    assert "Accepted" not in (big.folder / "sshd.log").read_text()


def test_a_failure_names_its_step_and_its_fix_and_leaves_nothing(big):
    said = refusal("add", "big")
    assert "can't install the dependencies on big" in said and "No matching distribution" in said and "pip.conf" in said
    assert list(big.home.glob(".local/share/pitasks/*")) == []
    # What a login sets counts, and what it prints does no harm.
    (big.home / "bin").mkdir()
    (big.home / "bin" / "sh").symlink_to("/bin/sh")
    (big.home / ".profile").write_text("echo welcome; PATH=$HOME/bin")
    assert "can't find Python on big" in refusal("add", "big")
    (big.home / ".sshd" / "authorized").write_text("")
    assert "can't log in to big" in refusal("add", "big")
    big.power_off()
    assert "can't connect to big" in refusal("add", "big")
    assert pitasks("machine", "list", "--json").stdout == "[]\n"
