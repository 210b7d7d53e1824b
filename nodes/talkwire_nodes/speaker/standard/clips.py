"""What the standard profile's network makes of one enrolment clip."""

from typing import NamedTuple

import numpy as np

from talkwire.frames import Floats
from talkwire_nodes import front_end
from talkwire_nodes.dsp.bandlimit import BandLimit
from talkwire_nodes.jit.stage import Stage
from talkwire_nodes.speaker.standard.features import IS_STEP, NARROWNESS, SESSION_TERMS, TERMS

_TELEPHONE_HZ, _TELEPHONE_TAPS = (300, 3400), 201


class Clip(NamedTuple):
    terms: Floats
    """[steps, VOICEPRINT]. The other fields are means over the steps, or 0 if there are none."""
    session: Floats
    narrowness: np.float32
    by_telephone: Floats
    """Of the terms, in a copy that has only the band of a telephone line."""


def hear(samples: Floats) -> Clip:
    narrow = _mean(_steps(samples, BandLimit(*_TELEPHONE_HZ, _TELEPHONE_TAPS)))
    wide = _mean(steps := _steps(samples))
    return Clip(steps[:, TERMS], wide[SESSION_TERMS], wide[NARROWNESS], narrow[TERMS])


def _steps(samples: Floats, *channel: Stage) -> Floats:
    """The feature rows in which the network takes a step."""
    heard = front_end.run([*channel, *front_end.stages("standard")], [samples])
    return np.concatenate([rows[rows[:, IS_STEP] != 0] for _, rows in heard])


def _mean(rows: Floats) -> Floats:
    return rows.sum(0) / max(len(rows), 1)
