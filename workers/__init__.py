"""`pitasks-worker`: the loop that runs tasks, and its duties."""
