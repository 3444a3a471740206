"""The tools that a model sees, declared once for every host."""
