"""The recipe for the calibration of the committee profile."""
