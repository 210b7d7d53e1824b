"""Who spoke when in a whole recording, enrolled or not. docs/diarisation.md describes the method."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from talkwire.errors import TalkwireError
from talkwire.frames import Floats
from talkwire_nodes.audio.samples import Audio
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.diarize import calls
from talkwire_nodes.speaker.diarize.clustering import cluster, pooled
from talkwire_nodes.speaker.diarize.excerpts import excerpts
from talkwire_nodes.speaker.diarize.recording import Recording, opened
from talkwire_nodes.speaker.diarize.resegmentation import resegment, spans
from talkwire_nodes.speaker.diarize.segments import Speech, feature_rows, segmented
from talkwire_nodes.speaker.identify import check_threshold, identify, model_of, nobody
from talkwire_nodes.speaker.model import Model
from talkwire_nodes.speaker.similarity import Calibration, calibration_for, points
from talkwire_nodes.speaker.store import Store
from talkwire_nodes.speaker.tracker.presence import raised
from talkwire_nodes.speaker.verdict import Verdict, as_verdict, verdict

MOST_VOICES = 100
_ENROLMENT_S, _NAMING_S = 300, 30


class Turn(NamedTuple):
    """One person's speech, without a long pause."""

    start: float
    """In seconds."""
    end: float
    voice: int
    """The same for one person throughout. Voices count from 1, in the order of their first turns."""
    speaker: str | None
    """The name, if the voice is that of somebody who is enrolled."""


class Voice(NamedTuple):
    channel: int | None
    """From 1 in a call, and None otherwise."""
    verdict: Verdict
    """On all of its speech."""


class Diarization(NamedTuple):
    turns: list[Turn]
    voices: dict[int, Voice]
    seconds: float
    """The length of the recording."""


def diarize(
    audio: Audio,
    speakers: Store | Model | None = None,
    *,
    voices: int | None = None,
    threshold: float | None = None,
    rate: int = RATE,
) -> list[Turn]:
    """The turns of a recording, in order. Their voices and times do not depend on who is enrolled.

    In a stereo call with a party on each channel, the parties' turns may overlap.

    Args:
        audio: A file, bytes, an array or an iterable of them, as for `identify`.
        speakers: A store or its `model()`, which may be empty. It gives the names and the profile.
        voices: How many people talk. By default that is found from the audio.
        threshold: The confidence from which a speaker is named, from 0 to 1. By default the model's own.
        rate: The sample rate in Hz, unless `audio` is a file.

    Raises:
        TalkwireError: If the audio or the store cannot be read, or an argument is not as described.
    """
    model = nobody() if speakers is None else model_of(speakers)
    with opened(audio, rate, again=not model.voiceprint.stop) as recording:
        return diarization(recording, model, voices, threshold).turns


def voice_audio(
    audio: Audio | Recording,
    voice: int,
    speakers: Store | Model | None = None,
    *,
    voices: int | None = None,
    rate: int = RATE,
) -> Floats:
    """The speech of one voice of `diarize` at 16 kHz, for enrolment: its longest turns, up to 5 minutes.

    Args:
        audio: As it was given to `diarize`.
        voice: The number of the voice.
        speakers: As for `diarize`. Only its profile matters.
        voices: As it was given to `diarize`.
        rate: The sample rate in Hz, unless `audio` is a file.

    Raises:
        TalkwireError: If there is no such voice, and as `diarize` does.
    """
    _check_number("voice", voice)
    model = nobody() if speakers is None else model_of(speakers)
    with opened(audio, rate, again=True) as recording:
        found = diarization(recording, model, voices)
        if voice not in found.voices:
            count = len(found.voices)
            has = f"{count} voice{'s' * (count > 1)}; see `talkwire diarize`" if count else "no speech"
            raise TalkwireError(f"there is no voice {voice}: the recording has {has}")
        return _speech(recording, found.turns, {voice: found.voices[voice].channel}, _ENROLMENT_S)[voice]


def diarization(
    recording: Recording, model: Model, voices: int | None = None, threshold: float | None = None
) -> Diarization:
    """`diarize`, with the verdict on each voice."""
    check_threshold(threshold)
    if voices is not None:
        _check_number("number of voices", voices, MOST_VOICES)
    listener = model if model.voiceprint.stop else nobody()
    calibration = calibration_for(listener)
    echoes = None if voices == 1 else calls.echoes(recording)
    heard = {}
    for channel in (1, 2) if echoes else (None,):
        rows = feature_rows(listener, recording.blocks(channel))
        if echoes and channel:
            rows = calls.without(echoes[channel - 1], rows, listener.hop)
        heard[channel] = segmented(listener, rows, calibration.cut_cost)
    turns, channels, totals = find_turns(listener, heard, calibration, voices)
    if listener is model:
        verdicts = _verdicts(model, totals, threshold, calibration.most_loss)
    else:
        clips = _speech(recording, turns, channels, _NAMING_S)
        verdicts = {number: identify(model, clip, threshold) for number, clip in clips.items()}
    return Diarization(
        [turn._replace(speaker=verdicts[turn.voice].speaker) for turn in turns],
        {number: Voice(channel, verdicts[number]) for number, channel in channels.items()},
        max(len(speech.marks) for speech in heard.values()) * listener.hop / RATE,
    )


def find_turns(
    model: Model, heard: Mapping[int | None, Speech], calibration: Calibration, voices: int | None = None
) -> tuple[list[Turn], dict[int, int | None], dict[int, Floats]]:
    """From each channel's speech: the turns without names, and each voice's channel and pooled evidence."""
    heard = {channel: speech for channel, speech in heard.items() if len(speech.totals)}
    if not heard:
        return [], {}, {}
    compare = functools.partial(points, model, calibration=calibration)
    owners = np.repeat(np.arange(len(heard)), [len(speech.totals) for speech in heard.values()])
    everything = np.concatenate([speech.totals for speech in heard.values()])
    labels = cluster(model, everything, owners, calibration, voices)
    totals = pooled(everything, labels)
    found: list[tuple[int, ...]] = []
    channels: dict[int, int | None] = {}
    for owner, (channel, speech) in enumerate(heard.items()):
        given = labels[owners == owner]
        own = np.unique(given[given >= 0])
        steps = own[resegment(speech, compare(speech.totals), compare(totals[own]), calibration.switch_cost)]
        if voices:  # none of those that were asked for may vanish
            before = given.repeat(np.diff(speech.bounds))
            while (lost := np.isin(before, np.setdiff1d(own, steps))).any():
                steps[lost] = before[lost]
        found += zip(*(part.tolist() for part in spans(speech, steps, calibration.lag_frames)), strict=True)
        channels |= dict.fromkeys(own.tolist(), channel)
    found.sort()
    numbers = {label: n for n, label in enumerate(dict.fromkeys(label for *_, label in found), 1)}
    return (
        [Turn(a * model.hop / RATE, b * model.hop / RATE, numbers[label], None) for a, b, label in found],
        {number: channels[label] for label, number in numbers.items()},
        {number: totals[label] for label, number in numbers.items()},
    )


def _verdicts(
    model: Model, totals: Mapping[int, Floats], threshold: float | None, loss: float
) -> dict[int, Verdict]:
    """A voice loses so many log odds if another is more surely the same speaker's."""
    found = {number: verdict(model, own[:-1], int(own[-1]), threshold) for number, own in totals.items()}
    surest = {one.best: one for one in sorted(found.values(), key=lambda one: one.confidence)}
    for number, one in found.items():
        if one.best is not None and one is not surest[one.best]:
            scores, confidence = np.array([*one.scores.values()], np.float32), raised(one.confidence, -loss)
            found[number] = as_verdict(model, scores, confidence, int(totals[number][-1]), threshold)
    return found


def _speech(
    recording: Recording, turns: Sequence[Turn], channels: Mapping[int, int | None], most_s: float
) -> dict[int, Floats]:
    """Of each voice in `channels`."""
    found: dict[int, Floats] = {}
    for channel in set(channels.values()):
        wanted = [voice for voice, own in channels.items() if own == channel]
        found |= excerpts(recording.blocks(channel), [turn[:3] for turn in turns], wanted, most_s)
    return found


def _check_number(what: str, number: object, most: float = np.inf) -> None:
    if isinstance(number, bool) or not (isinstance(number, int | np.integer) and 1 <= number <= most):
        limit = f" to {most}" if most < np.inf else ""
        raise TalkwireError(f"expected a whole number from 1{limit} as the {what}, found {number!r}")
