"""The script that Claude Code runs for each hook. It passes the event on, and prints the answer.

It runs at every step of every conversation, so it imports only what is built into Python: `os` and `socket` alone
would double its cost. The event goes out after a line that holds the role. The answer is an exit code of one digit,
then the text to print.
"""

import _socket
import posix
import sys

BOUNDARY = "pitasks-boundary"  # Claude Code waits for it, and takes what it prints
WAKER = "pitasks-waker"  # stays in the background until there is a reason to wake the model
WAKE = 2


def socket_folder() -> str:
    # Not under PITASKS_HOME, which may be too deep for a socket, or be set for the server alone.
    return f"/tmp/pitasks-hooks-{posix.getuid()}"


def is_private(folder: str) -> bool:
    found = posix.lstat(folder)
    return found.st_uid == posix.getuid() and found.st_mode & 0o170777 == 0o040700


def socket_path(claude_pid: int) -> str:
    return f"{socket_folder()}/{claude_pid}"


def main(role: str) -> int:
    event = sys.stdin.buffer.read()
    server = _socket.socket(_socket.AF_UNIX)
    answer = b""
    try:
        if not is_private(socket_folder()):
            return 0
        server.connect(socket_path(int(posix.environ.get(b"CLAUDE_PID") or posix.getppid())))
        server.sendall(b"%b %d\n%b" % (role.encode(), len(event), event))
        while more := server.recv(1 << 16):
            answer += more
    except OSError:  # This conversation has no pitasks server, or it has just ended.
        return 0
    code = int(answer[:1] or 0)
    output = sys.stderr if code == WAKE else sys.stdout
    output.buffer.write(answer[1:])
    output.flush()
    return code


if __name__ == "__main__":
    posix._exit(main(sys.argv[1]))
