"""What needs no Redis: process trees, output cleaning, git and the guard."""
