"""Finds the voice that gives a command, among others such as a television's.

A command that loses a word is worse than one that gains some, so doubtful speech stays. Where voices
overlap, the edges of turns are too rough to cut at. So voices count only across pauses, and level elsewhere.
"""

import numpy as np
from numpy.typing import NDArray

from talkwire.frames import Event
from talkwire_nodes.speaker.foreground import PIECE_S, piece_powers

Pcm = NDArray[np.int16]
Mask = NDArray[np.bool_]
"""One value for each frame."""
_FRAMES_PER_PIECE = 8
_FRAME_S = PIECE_S / _FRAMES_PER_PIECE
_LOUDEST_S = 0.5  # so that a bang does not set the level
_RANGE_DB = 8
_MARGIN_S = 0.35
_LEAST_FAINT_S = 0.5  # less may be a soft first or last word
_LEAST_VOICE_S = 1.5  # less says too little of whose voice it is
_NAME_DB = 6
"""What being enrolled is worth, in the choice of the main voice."""
_LEAD_DB = 3
"""By which the main voice must be ahead of another that is silenced."""


def main_voice(turns: list[Event], samples: Pcm, rate: int) -> tuple[Pcm, list[Event]]:
    """The samples with the other voices silenced, and what is left of the `turns` (final verdicts)."""
    size = round(rate * _FRAME_S)
    if not turns or len(samples) < size * _FRAMES_PER_PIECE:
        return samples, turns
    powers = piece_powers(np.square(samples - samples.mean(dtype=np.float32)), size)
    levels = np.convolve(powers, np.ones(_FRAMES_PER_PIECE), "same")
    times = (np.arange(len(levels)) + 0.5) * size / rate
    spans = [(turn["start"] <= times) & (times < turn["end"]) for turn in turns]
    heard = [(turn, span) for turn, span in zip(turns, spans, strict=True) if span.any()]
    if not heard:
        return samples, turns
    speech = np.any(spans, axis=0)
    others = _other_voices(heard, levels, speech)
    kept = _loud_stretch(heard, levels, speech & ~others) & ~others
    left = [
        turn | {"start": float(own[0]), "end": float(own[-1]) + _FRAME_S}
        for turn, span in heard
        if len(own := times[span & kept])
    ]
    return samples * kept.repeat(size)[: len(samples)], left


def _other_voices(heard: list[tuple[Event, Mask]], levels: NDArray[np.float64], speech: Mask) -> Mask:
    """The longer utterances in which the main voice has no turn."""
    ranks = [_level(levels[span]) * _ratio(_NAME_DB if turn["speaker"] else 0) for turn, span in heard]
    main, utterances = heard[int(np.argmax(ranks))][0], np.cumsum(~speech)
    others = speech & (np.bincount(utterances, speech)[utterances] * _FRAME_S >= _LEAST_VOICE_S)
    for rank, (turn, span) in zip(ranks, heard, strict=True):
        is_main = turn["voice"] == main["voice"] or (turn["speaker"] and turn["speaker"] == main["speaker"])
        if is_main or rank * _ratio(_LEAD_DB) >= max(ranks):
            others &= utterances != utterances[span.argmax()]
    return others


def _loud_stretch(heard: list[tuple[Event, Mask]], levels: NDArray[np.float64], speech: Mask) -> Mask:
    """From the first loud speech to the last, with all of any named turn that it touches."""
    loud = np.flatnonzero(speech & (levels >= _level(levels[speech]) / _ratio(_RANGE_DB)))
    margin = round(_MARGIN_S / _FRAME_S)
    begin, end = max(0, loud[0] - margin), loud[-1] + 1 + margin
    for turn, span in heard:
        if turn["speaker"] and span[loud].any():
            first, last = np.flatnonzero(span)[[0, -1]]
            begin, end = min(begin, first), max(end, last + 1)
    kept = np.ones(len(levels), bool)
    for side in (slice(begin), slice(end, None)):
        kept[side] = speech[side].sum() * _FRAME_S < _LEAST_FAINT_S
    return kept


def _level(levels: NDArray[np.float64]) -> float:
    return float(np.sort(levels)[-round(_LOUDEST_S / _FRAME_S) :][0])


def _ratio(decibels: float) -> float:
    return 10 ** (decibels / 10)
