"""Finds the voice that gives a command, among others such as a television's.

Level decides most, since a voice with another behind it is often left unnamed. A command that loses a word
is worse than one that gains some, so doubtful speech stays.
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
_LEAST_S = 0.5  # of fainter speech; less may be a soft first or last word
_OTHER_S = 1.0
_OTHER_CONFIDENCE = 0.003
_NAMED_DB = 3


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
    others = _other_voices(heard, levels)
    kept = _loud_stretch(heard, levels, others) & ~others
    left = [
        turn | {"start": float(own[0]), "end": float(own[-1]) + _FRAME_S}
        for turn, span in heard
        if len(own := times[span & kept])
    ]
    return samples * kept.repeat(size)[: len(samples)], left


def _other_voices(heard: list[tuple[Event, Mask]], levels: NDArray[np.float64]) -> Mask:
    """If an enrolled speaker is about the loudest, the turns that are clearly not theirs."""
    others = np.zeros(len(levels), bool)
    long = [(_level(levels[span]), turn) for turn, span in heard if span.sum() * _FRAME_S >= _OTHER_S]
    loudest = max((level for level, _ in long), default=0.0)
    named = [(level, turn["speaker"]) for level, turn in long if turn["speaker"] is not None]
    if named and max(named)[0] >= _below(loudest, _NAMED_DB):
        name = max(named)[1]
        for turn, span in heard:
            if turn["speaker"] != name and span.sum() * _FRAME_S >= _OTHER_S:
                others |= span & (turn["speaker"] is not None or turn["confidence"] < _OTHER_CONFIDENCE)
    return others


def _loud_stretch(heard: list[tuple[Event, Mask]], levels: NDArray[np.float64], others: Mask) -> Mask:
    """From the first loud speech to the last, with all of any named turn that it touches."""
    speech = np.any([span for _, span in heard], axis=0) & ~others
    loud = np.flatnonzero(speech & (levels >= _below(_level(levels[speech]), _RANGE_DB)))
    margin = round(_MARGIN_S / _FRAME_S)
    begin, end = max(0, loud[0] - margin), loud[-1] + 1 + margin
    for turn, span in heard:
        if turn["speaker"] is not None and (span & speech)[loud].any():
            first, last = np.flatnonzero(span)[[0, -1]]
            begin, end = min(begin, first), max(end, last + 1)
    kept = np.ones(len(levels), bool)
    for side in (slice(begin), slice(end, None)):
        kept[side] = speech[side].sum() * _FRAME_S < _LEAST_S
    return kept


def _level(levels: NDArray[np.float64]) -> float:
    return float(np.sort(levels)[-round(_LOUDEST_S / _FRAME_S) :][0])


def _below(level: float, decibels: float) -> float:
    return level * 10 ** (-decibels / 10)
