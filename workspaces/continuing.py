"""`--from`: a copy becomes what an earlier task left, with that one's patch and outputs over the same snapshot."""

from collections.abc import Callable, Iterator, Sequence

from pitasks.broker import tasks
from pitasks.broker.connection import Broker
from pitasks.records.errors import PitasksError
from pitasks.workspaces import diffs, patches
from pitasks.workspaces.copies import Copy
from pitasks.workspaces.git import Git
from pitasks.workspaces.outputs import getting, manifest
from pitasks.workspaces.setup import laying


def lay(broker: Broker, copy: Copy, sources: Sequence[str], stopped: Callable[[], bool]) -> list[str]:
    """None of it is part of the task's own patch. Returns those of the sources that had a patch."""
    git, patched = Git(copy.path, copy.contents.git.env).using(GIT_WORK_TREE=copy.path), []
    try:
        for source in sources:
            with diffs.saved(git, patches.read(broker, source)) as (patch, names):
                if names:
                    copy.remove_afterwards(names)  # It may have added a file that is ignored.
                    git.run(*diffs.APPLY, patch)
                    patched.append(source)
            outputs = getting.listed(broker, tasks.look_at(broker, source))
            copy.remove_afterwards(output.name for output in outputs)
            for output, content in manifest.contents(broker, source, outputs):
                manifest.write(laying.make_way(copy.path, output.name), output, _unless(stopped, content))
    except OSError as error:
        raise PitasksError(f"can't start from task {source}: {error}") from None
    finally:
        copy.start_from_here()
    return patched


def _unless(stopped: Callable[[], bool], chunks: Iterator[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        if stopped():
            raise PitasksError("it was stopped")
        yield chunk
