"""Benchmarks on virtual audio devices."""
