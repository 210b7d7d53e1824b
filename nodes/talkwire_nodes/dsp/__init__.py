"""Signal processing: resampling, band-limits, frames, spectra and MFCCs."""
