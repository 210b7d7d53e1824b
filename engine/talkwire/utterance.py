"""Closes an utterance whose scorer can no longer do so, as its worker or its daemon is gone."""

from talkwire.frames import Event

_NO_VERDICT: Event = {"speaker": None, "voice": None, "best": None, "confidence": 0.0}


class Utterance:
    """Follows one stream's events, and knows which are still owed."""

    def __init__(self) -> None:
        self._latest: Event | None = None
        """About the speech, while somebody is talking."""

    def see(self, event: Event) -> None:
        if event.get("type") in ("speech_start", "speaker"):
            self._latest = event
        elif event.get("type") == "speech_end":
            self._latest = None

    def close(self, heard_to_s: float = 0.0) -> list[Event]:
        """A final verdict, which repeats the last provisional one, and `speech_end`. None in a pause."""
        latest, self._latest = self._latest, None
        if latest is None:
            return []
        time_s = max(heard_to_s, latest["time"])
        speech_end = {"type": "speech_end", "time": time_s}
        if latest.get("final"):
            return [speech_end]
        if latest["type"] == "speech_start":
            latest = {"type": "speaker", "start": latest["time"], **_NO_VERDICT, "scores": {}}
        return [latest | {"time": time_s, "final": True, "end": time_s}, speech_end]
