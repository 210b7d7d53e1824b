"""Copies of telephone calls, as each platform sends them over WebSocket."""
