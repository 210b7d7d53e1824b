"""What kernels are built from: numba's cache, vectors, the dense layer, and per-stream state."""
