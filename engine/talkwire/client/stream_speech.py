"""Gathers the utterances of a stream that is listened to, for an enrolment."""

from collections.abc import Callable

import numpy as np

from talkwire.client.clips import load_clips
from talkwire.client.receiving import Item
from talkwire.errors import TalkwireError
from talkwire.frames import Block, Floats, Format
from talkwire.protocol import ENROL_RATE
from talkwire.sourced_audio import SourcedAudio

Progress = Callable[[float, float], None]
"""Told the seconds of speech so far, and the seconds wanted."""
ENOUGH_S = 20
PATIENCE_S = 60
"""With no speech. It leaves time to walk to the microphone."""
_MOST_S = 600
_FILE_LEAD_S = 8  # by which the audio of a stream that is not live may be ahead of its events
_PADDING_S = 0.45  # of quiet that the default detector includes in an utterance


class StreamSpeech:
    """The daemon's events say where the speech is, so a client needs no detector. The rest is not kept."""

    def __init__(self, stream: str, seconds: float, progress: Progress | None) -> None:
        if not (isinstance(seconds, int | float) and 0 < seconds <= _MOST_S):
            raise TalkwireError(
                f"expected up to {_MOST_S} seconds of speech to listen for, found {seconds!r}"
            )
        if not (progress is None or callable(progress)):
            raise TalkwireError(f"expected a function for `progress`, found {progress!r}")
        self._stream, self._wanted_s, self._progress = stream, seconds, progress
        self._rate = ENROL_RATE
        self._blocks: list[Block] = []
        """The audio since the last utterance."""
        self._utterances: list[Floats] = []
        self._closed_s = self._speech_s = 0.0
        """The speech in those, and that with the open one's."""
        self._began_s: float | None = None
        """The start of the open utterance."""
        self._quiet_since_s: float | None = None
        self.wants_more = True

    def begin(self) -> None:
        """The daemon has accepted the listener."""
        self._tell()

    def take(self, item: Item | None, live: bool) -> None:
        if isinstance(item, Format):
            self._rate = item.rate
        elif isinstance(item, Block):
            self._blocks.append(item)
            if self._quiet_since_s is None:
                self._quiet_since_s = item.position / self._rate
            self._count((item.position + len(item.data)) / self._rate - (0 if live else _FILE_LEAD_S))
        elif item is None or item["type"] == "end":
            self.wants_more = False
        elif item["type"] in ("speech_start", "speaker", "speech_end") and self._quiet_since_s is not None:
            if self._began_s is None:  # without `speech_start`, somebody was talking when the listener joined
                self._began_s = max(
                    item["time"] if item["type"] == "speech_start" else 0, self._quiet_since_s
                )
            self._count(item["time"])
            if item["type"] == "speech_end" and self.wants_more:
                self._close(self._began_s, item["time"])

    def clip(self) -> SourcedAudio:
        """All the speech, as one clip."""
        if self._began_s is not None:
            self._close(self._began_s, self._began_s + self._wanted_s - self._closed_s + _PADDING_S)
        if not self._utterances:
            raise TalkwireError(f"heard no speech in the stream '{self._stream}'; nothing was enrolled")
        [clip] = load_clips(np.concatenate(self._utterances), self._rate)
        return SourcedAudio(clip.samples, f"stream {self._stream}")

    def _count(self, until_s: float) -> None:
        if self._began_s is None:
            self.wants_more = until_s - (self._quiet_since_s or 0) < PATIENCE_S
        elif (speech_s := self._closed_s + until_s - self._began_s - _PADDING_S) > self._speech_s:
            self._speech_s, self.wants_more = min(speech_s, self._wanted_s), speech_s < self._wanted_s
            self._tell()

    def _close(self, began_s: float, end_s: float) -> None:
        begin, end = round(began_s * self._rate), round(end_s * self._rate)
        parts = [data[max(begin - at, 0) : max(end - at, 0)] for at, data in self._blocks]
        self._utterances.append(np.concatenate([np.empty(0, np.float32), *parts]))
        self._closed_s += max(len(self._utterances[-1]) / self._rate - _PADDING_S, 0)
        self._blocks = [block for block in self._blocks if block.position + len(block.data) > end]
        self._began_s, self._quiet_since_s = None, end_s

    def _tell(self) -> None:
        if self._progress:
            self._progress(self._speech_s, self._wanted_s)
