"""Runs a graph: its workers, the links between them, and the flow control of its sources."""
