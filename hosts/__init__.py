"""pitasks inside an agent program: pi, Claude Code, Codex and other MCP clients."""
