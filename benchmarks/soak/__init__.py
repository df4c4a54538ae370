"""Two workers on Postgres under mixed traffic and faults: `python -m benchmarks.soak`."""
