"""The parts of `python -m benchmarks.speed`. Each returns one section of docs/tables/speed.md."""
