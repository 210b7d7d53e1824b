"""The daemon: remote clients on one side, a running graph on the other."""
