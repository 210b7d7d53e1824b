"""The command line and the bridges to other protocols."""
