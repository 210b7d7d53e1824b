"""A pipecat processor that tags each user turn with its speaker. It needs the `pipecat` extra."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from operator import attrgetter
from typing import Any

from pipecat.frames.frames import (
    Frame,
    InputAudioRawFrame,
    InterimTranscriptionFrame,
    TranscriptionFrame,
    VADUserStoppedSpeakingFrame,
)
from pipecat.processors.frame_processor import FrameDirection, FrameProcessor

from talkwire.errors import TalkwireError
from talkwire.frames import Event
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.identifier import Identifier
from talkwire_nodes.speaker.model import Model
from talkwire_nodes.speaker.store import Store
from talkwire_tools.transcripts import TextForm, main_speaker

_STEP_S = 0.1  # of audio at a time, which is how often a verdict can change
_MAX_WAITING = 8


class SpeakerTagger(FrameProcessor):
    """Sets `metadata["speaker"]` of each transcription to a name, or None. It goes after speech-to-text.

    Args:
        speakers: A store, or a fixed model from `Store.model()`.
        mute_strangers: Drop the transcriptions that get no name.
        text: A named transcription's text, such as `"[{speaker}] {text}"` for a language model to read.
        threshold: The confidence from which a speaker is named, from 0 to 1. By default the model's own.
    """

    def __init__(
        self,
        speakers: Store | Model,
        *,
        mute_strangers: bool = False,
        text: str = "{text}",
        threshold: float | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._speakers, self._threshold = speakers, threshold
        self._mute, self._form = mute_strangers, TextForm(text, "text")
        self._identifier, self._format = Identifier(speakers, threshold=threshold), (RATE, 1)
        self._thread = ThreadPoolExecutor(1, "talkwire")
        self._audio: list[InputAudioRawFrame] = []
        self._turns: dict[float, Event] = {}
        """The latest verdict on each turn since the user last stopped, by its start."""
        self._waiting: list[str | None] = []
        """The speaker of each stretch of speech that has ended, and has had no transcription."""
        self._last: str | None = None

    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        await super().process_frame(frame, direction)
        if isinstance(frame, TranscriptionFrame | InterimTranscriptionFrame):
            frame.metadata["speaker"] = speaker = self._speaker_of(frame)
            if speaker is None and self._mute:
                return
            frame.text = self._form.fill(frame.text, speaker)
        await self.push_frame(frame, direction)
        if isinstance(frame, InputAudioRawFrame):
            self._audio.append(frame)
        stopped = isinstance(frame, VADUserStoppedSpeakingFrame)
        if stopped or sum(held.num_frames / held.sample_rate for held in self._audio) >= _STEP_S:
            audio, self._audio = self._audio, []
            try:
                for event in await asyncio.wrap_future(self._thread.submit(self._identify, audio, stopped)):
                    self._follow(event)
            except TalkwireError:  # pipecat reports it and goes on, which must not be with the last name
                self._turns, self._waiting, self._last = {}, [], None
                raise

    def _identify(self, audio: list[InputAudioRawFrame], stopped: bool) -> list[Event]:
        events = []
        for (rate, channels), frames in groupby(audio, attrgetter("sample_rate", "num_channels")):
            if (rate, channels) != self._format:
                self._identifier = Identifier(
                    self._speakers, rate, channels=channels, threshold=self._threshold
                )
                self._format = rate, channels
            events += self._identifier.process(b"".join(frame.audio for frame in frames))
        return events + self._identifier.flush() if stopped else events

    def _follow(self, event: Event) -> None:
        if event["type"] == "speech_start":
            self._last = None
        elif event["type"] == "speaker":
            self._turns = {start: turn for start, turn in self._turns.items() if turn["final"]}
            self._turns[event["start"]] = event
        elif event["type"] == "end":
            self._last = main_speaker([*self._turns.values()])[0]
            self._waiting, self._turns = [*self._waiting, self._last][-_MAX_WAITING:], {}

    def _speaker_of(self, frame: TranscriptionFrame | InterimTranscriptionFrame) -> str | None:
        """A transcription does not say which audio it is of, so all that it could be of must agree."""
        talking = [main_speaker([*self._turns.values()])[0]] if self._turns else []
        if isinstance(frame, InterimTranscriptionFrame):
            if talking:  # the service has moved on to this speech
                self._waiting.clear()
            return talking[0] if talking else self._last
        if frame.finalized:
            del self._waiting[:-1]
        speaker, *others = {*self._waiting, *talking} or {self._last}
        self._waiting = self._waiting[1:] if others else []
        self._turns = {start: turn for start, turn in self._turns.items() if not turn["final"]}
        return None if others else speaker
