"""Benchmarks. Each suite prints ratios of measurements taken in one run: `python -m benchmarks`."""
