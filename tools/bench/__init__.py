"""Benchmarks beside peers. Run from tools/: `python -m bench NAME`."""
