"""Talkwire's signal processing: plain classes over NumPy arrays, and the nodes that wrap them."""
