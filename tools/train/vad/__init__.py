"""The recipe for the default VAD: `python -m train.vad`."""
