"""What a copy needs besides the project's unignored files: its dependencies, its includes, and its `setup` command."""
