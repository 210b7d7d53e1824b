"""Benchmarks of identification, diarisation and the store, and their peers."""
