"""What the standard profile's network makes of one speaker's enrolment audio."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from talkwire.frames import Floats
from talkwire_nodes import front_end
from talkwire_nodes.dsp.bandlimit import BandLimit
from talkwire_nodes.jit.stage import Stage
from talkwire_nodes.speaker.standard.features import COLUMNS, IS_STEP, NARROWNESS, SESSION_TERMS, TERMS

_telephone_line = partial(BandLimit, 300, 3400, taps=201)


class Speech(NamedTuple):
    terms: Floats
    """[steps, VOICEPRINT]. The other fields are means over the steps, or 0 if there are none."""
    session: Floats
    narrowness: Floats
    by_telephone: Floats
    """Of the terms, in a copy that has only the band of a telephone line."""


def hear(clips: Sequence[Floats]) -> Speech:
    narrow = _mean(_steps(clips, _telephone_line))
    wide = _mean(steps := _steps(clips, front_end.WideBand))
    return Speech(steps[:, TERMS], wide[SESSION_TERMS], wide[NARROWNESS], narrow[TERMS])


def _steps(clips: Sequence[Floats], channel: Callable[[], Stage]) -> Floats:
    """The feature rows in which the network takes a step."""
    heard = (front_end.run([channel(), *front_end.stages("standard")], [clip]) for clip in clips)
    steps = (rows[rows[:, IS_STEP] != 0] for pieces in heard for _, rows in pieces)
    return np.concatenate([np.empty((0, COLUMNS), np.float32), *steps])


def _mean(rows: Floats) -> Floats:
    return rows.sum(0) / max(len(rows), 1)
