"""The daemon's clients, blocking and asyncio, over one shared core. None of this loads numba."""
