"""The `pitasks-worker` command."""

import os
import sys

from pitasks.workers.guardian import guard

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pitasks.workers.options import Options


def main() -> None:
    # The command line is read in a process of its own, so that the two which stay never load what that takes.
    ours, theirs = os.pipe()
    reader = os.fork()
    if reader == 0:
        import pickle

        from pitasks.workers.command_line import read_options

        with open(theirs, "wb") as to_parent:
            pickle.dump(read_options(), to_parent)
        os._exit(0)
    os.close(theirs)
    with open(ours, "rb") as pipe:
        pickled = pipe.read()
    code = os.waitstatus_to_exitcode(os.waitpid(reader, 0)[1])

    def options() -> "Options":
        import pickle

        return pickle.loads(pickled)  # type: ignore[no-any-return]

    code = guard(options) if pickled else code
    sys.exit(128 - code if code < 0 else code)


if __name__ == "__main__":
    main()
