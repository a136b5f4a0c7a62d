"""Speed, as ratios measured within one run. See docs/benchmarks.md."""
