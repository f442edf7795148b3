"""Speed and memory targets. Run `python -m benchmarks --help`."""
