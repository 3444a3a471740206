"""Copies of a git working tree: taking one, moving its objects, checking it out, and bringing changes back."""

MAX_TRANSFER = 256 * 1024 * 1024
CHUNK = 1024 * 1024
# After their last use: git objects, and warm copies.
KEPT_FOR = 14 * 24 * 3600


def format_of(object_id: str) -> str:
    return "sha1" if len(object_id) == 40 else "sha256"
