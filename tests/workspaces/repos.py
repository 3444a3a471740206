"""Small git repositories to test with."""

import os
import shutil
import stat
import subprocess
from pathlib import Path

ODD_NAMES = ["a b.txt", "-dash", "new\nline", 'quo"te', "tab\there", "back\\slash", "żółw 🐢", "*", ":(top)x", "end "]
ODD_NAMES.append(os.fsdecode(b"not-utf8-\xff"))


def sh(folder, script):
    return subprocess.run(["bash", "-ec", script], cwd=folder, check=True, stdout=subprocess.PIPE).stdout.decode()


def make_repository(folder, script="echo one > a.txt; echo two > b.txt", init=""):
    folder.mkdir(parents=True)
    sh(folder, f"git init -q {init}; git config user.name Tester; git config user.email tester@example.com")
    if script:
        sh(folder, f"{script}\ngit add -A; git commit -qm first")
    return folder


def contents(folder):
    """Every file below a folder but git's: a symlink's target, or the bytes and whether it can be run."""
    found = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(parent, name) for name in folders + files if name != ".git"):
            if path.is_symlink():
                found[str(path.relative_to(folder))] = os.readlink(path)
            elif path.is_file():
                found[str(path.relative_to(folder))] = (path.read_bytes(), bool(path.stat().st_mode & stat.S_IXUSR))
    return found


def git_state(folder):
    """All that a workspace promises to leave alone."""
    return (folder / ".git/index").read_bytes(), sh(folder, "git for-each-ref; git stash list; git worktree list")


def scramble(folder, dice, names="pq"):
    """Puts files, folders and links in each other's places."""
    for _ in range(6):
        path = folder.joinpath(*dice.choices(names, k=dice.randint(1, 3)))
        for place in [*reversed(path.parents), path]:
            if folder in place.parents and (place.is_symlink() or place.is_file()):
                place.unlink()
        shutil.rmtree(path, ignore_errors=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        kind = dice.choice(["text", "binary", "link", "gone"])
        if kind == "link":
            path.symlink_to(dice.choice(["p", "q", ".."]))
        elif kind != "gone":
            path.write_bytes(dice.randbytes(9) + b"\0" if kind == "binary" else b"%d\n" % dice.randrange(99))
            path.chmod(dice.choice([0o644, 0o755]))
