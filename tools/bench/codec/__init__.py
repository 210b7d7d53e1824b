"""Benchmarks of the codec, and its peers."""
