"""Speed and accuracy targets. `python -m benchmarks [SUITE ...]` runs them."""
