"""Signal processing: resampling, band-limits, frames, spectra and MFCCs."""

RATE = 16_000
"""Samples a second, throughout the front end."""
