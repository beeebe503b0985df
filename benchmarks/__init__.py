"""Time talweg against specialist solvers. Run `python -m benchmarks --help`."""
