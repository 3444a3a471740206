"""Subagent definitions, dispatch and child session ids."""
