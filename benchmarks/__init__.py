"""`python -m benchmarks` runs them all. Each module also runs alone."""
