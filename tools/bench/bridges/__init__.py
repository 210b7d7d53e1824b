"""Benchmarks of the bridges and the publishers, and the programs at their other ends."""
