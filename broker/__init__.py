"""What pitasks keeps in Redis, and the only ways to change it."""
