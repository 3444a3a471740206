"""Claude Code: its hooks, which pass each event to the MCP server of the same Claude Code process."""
