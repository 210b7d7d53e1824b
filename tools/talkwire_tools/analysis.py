"""Identifies or diarises a whole recording for a remote caller, who gets the result as plain data."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from talkwire.errors import TalkwireError
from talkwire.sourced_audio import SourcedAudio
from talkwire_nodes.speaker.diarize import diarization
from talkwire_nodes.speaker.diarize.recording import Recording, opened
from talkwire_nodes.speaker.identify import identify
from talkwire_nodes.speaker.model import Model


def of_clips(clips: Sequence[SourcedAudio]) -> Recording:
    """A client's upload, in which each clip is a channel."""
    if len(clips) not in (1, 2) or len(clips[0].samples) != len(clips[-1].samples):
        raise TalkwireError("expected one clip, or two channels of the same length")
    with opened(
        clips[0].samples if len(clips) == 1 else np.stack([c.samples for c in clips], 1)
    ) as recording:
        return recording


def identified(recording: Recording, model: Model, threshold: float | None) -> dict[str, Any]:
    if not model.names:
        raise TalkwireError("nobody is enrolled yet")
    return identify(model, recording.blocks(None), threshold)._asdict()


def diarized(
    recording: Recording, model: Model, threshold: float | None, voices: int | None
) -> dict[str, Any]:
    found = diarization(recording, model, voices, threshold)
    return {
        "turns": [turn._asdict() for turn in found.turns],
        "voices": [
            {"voice": number, "channel": voice.channel, **voice.verdict._asdict()}
            for number, voice in found.voices.items()
        ],
        "audio_s": found.seconds,
    }


KINDS: dict[str, Callable[..., dict[str, Any]]] = {"identify": identified, "diarize": diarized}
