import itertools
import os

import pytest

import pitasks
from pitasks.workspaces import objects, places, pool, taking
from pitasks.workspaces.copies import Copy
from tests.workspaces.repos import make_repository


@pytest.fixture(autouse=True)
def plain_git(monkeypatch, tmp_path):
    """Whoever runs the tests has git settings of their own."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_SYSTEM", os.devnull)


@pytest.fixture
def repo(tmp_path, plain_git):
    return make_repository(tmp_path / "my project")


@pytest.fixture
def launcher(server):
    with pitasks.Session() as opened:
        yield opened


@pytest.fixture
def machine(start_worker, tmp_path):
    """Starts a worker of the queue `pool`, with an identity and a state folder of its own."""

    def start(name, *arguments):
        worker = start_worker("pool", *arguments, env={"PITASKS_MACHINE": name, "PITASKS_HOME": str(tmp_path / name)})
        worker.home = tmp_path / name
        return worker

    return start


@pytest.fixture(params=["here", "elsewhere"])
def copy_of(request, tmp_path):
    """Checks a folder out as a worker does, with no Redis between. Its copy is warm if an earlier one was removed."""
    numbers, copies = itertools.count(), []

    def make(folder, *, fresh=False, leave_out=()):
        taken = taking.take(folder, travels=True, leave_out=leave_out)
        source = store = taken.launchers_store
        if request.param == "elsewhere":
            store = objects.ObjectStore(tmp_path / "store", taken.object_format)
            bases = source.bases_among(list(store.offered()))
            with store.locked():
                store.receive(taken.trees, objects.pack(source.git, taken.trees, bases))
        places.copies_folder().mkdir(exist_ok=True)
        copies.append(copy := Copy(places.copies_folder() / f"b{next(numbers)}"))
        key = None if fresh else pool.key_of("", taken.root, [])
        copy.claim(taken, places.for_copies(), key, is_local=store is source)
        copy.directory = copy.check_out(store.path / "objects")
        return copy

    make.place, make.made = request.param, copies
    yield make
    for copy in copies:
        copy.unlock()
