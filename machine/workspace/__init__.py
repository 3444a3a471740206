"""Copies of a git working tree: taking one, moving its objects, checking it out, and bringing changes back."""

MAX_TRANSFER = 256 * 1024 * 1024
