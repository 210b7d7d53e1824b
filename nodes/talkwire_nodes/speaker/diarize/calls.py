"""Tells a call with a party on each channel from a recording whose channels hear the same people."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from talkwire.frames import Batch, Floats
from talkwire_nodes.dsp.framing import Framer
from talkwire_nodes.speaker.diarize.recording import Recording

Flags = NDArray[np.bool_]
_PIECE = 1024  # samples
_APART = 10 ** (12 / 10)
"""A channel with so many times less power than the other holds only its echo, or nothing."""
_AUDIBLE = 10 ** (-25 / 10)  # of the power that the loudest twentieth of a recording reaches
_ECHO_PIECES, _NEAR_PIECES = 8, 2  # an echo comes up to 0.4 s late
_LEAST_PIECES = 8


def echoes(recording: Recording) -> tuple[Flags, Flags] | None:
    """For a call, where each channel holds only the other party's echo. None for any other recording."""
    if not recording.is_stereo:
        return None
    powers = np.stack([_powers(recording.blocks(channel)) for channel in (1, 2)])
    if not powers.size:
        return None
    near = _peaks(powers, _NEAR_PIECES)
    louder = near.max(0)
    audible = louder > _AUDIBLE * np.percentile(louder, 95)
    alone = (audible & (near > _APART * near[::-1])).sum(1)
    heard_alone = (near > _APART * near[::-1]).sum(1)
    if 2 * alone.sum() < audible.sum() or heard_alone.min() < _LEAST_PIECES:
        return None
    first, second = _APART * near < _peaks(powers, _ECHO_PIECES)[::-1]
    return first, second


def without(echo: Flags, blocks: Iterable[Floats], hop: int) -> Iterator[Floats]:
    """A channel's feature rows, with the echo marked as no speech."""
    done = 0
    for rows in blocks:
        pieces = np.arange(done, done := done + len(rows)) * hop // _PIECE
        rows[echo.take(pieces, mode="clip"), 0] = 0
        yield rows


def _powers(blocks: Iterable[Floats]) -> Floats:
    framer, found = Framer(_PIECE, _PIECE), [np.empty(0, np.float32)]
    for samples in blocks:
        cut = framer.cut(Batch.one(0, 0, np.ascontiguousarray(samples)))
        found.append(cut.signal[: len(cut.starts) * _PIECE].reshape(-1, _PIECE).var(1))
    return np.concatenate(found)


def _peaks(powers: Floats, before: int) -> Floats:
    """The greatest power from `before` pieces earlier to a few later."""
    padded = np.pad(powers, ((0, 0), (before, _NEAR_PIECES)))
    return sliding_window_view(padded, before + 1 + _NEAR_PIECES, 1).max(2)
