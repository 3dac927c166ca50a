"""Measurements of speed and learning. `python -m benchmarks --help` lists those of speed."""
