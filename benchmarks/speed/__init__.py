"""The parts of `python -m benchmarks.speed`. Each returns one section of its page in docs/tables."""
