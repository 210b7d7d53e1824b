"""The recipe for the standard profile: `python -m train.speaker`."""
