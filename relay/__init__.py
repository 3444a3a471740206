"""The one path by which a message reaches a session."""
