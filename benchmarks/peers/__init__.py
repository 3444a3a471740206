"""Each system under comparison, behind one interface and on its best settings."""
