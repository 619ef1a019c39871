"""What the benchmarks share: backends, timing, scoring and tables."""
