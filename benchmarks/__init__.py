"""Whole-process timings of opscli beside its peers: `python -m benchmarks --help`."""
