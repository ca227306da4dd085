"""Every speed, memory and quality figure in docs/performance.md. Run `python -m benchmarks --help`."""
