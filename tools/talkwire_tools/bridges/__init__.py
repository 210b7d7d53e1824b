"""Thin clients of the daemon that speak other protocols."""
