"""Every table in docs/benchmarks.md. Run `python -m benchmarks --help`."""
