"""Sends events to other programs, over MQTT or HTTP. These nodes are here because they open sockets."""
