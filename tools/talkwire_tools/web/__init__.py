"""`talkwire web`: HTTP, WebSocket, telephone calls and one page, in front of a daemon."""
