"""The default codec. docs/twc-format.md specifies its bitstream."""
