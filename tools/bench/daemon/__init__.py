"""Benchmarks of the daemon, and their load generator."""
