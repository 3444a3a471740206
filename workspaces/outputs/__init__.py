"""`--output`: files that a task makes, kept apart from its patch, and written out again by `get` and `--from`."""
