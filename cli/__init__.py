"""The `pitasks` command: a file per verb, with no rules of its own."""
