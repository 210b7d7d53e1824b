"""The encoder's free choices. They are no part of the format; tools/train/codec/tuning.py searches them."""

import functools
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from talkwire_nodes.codec.coding import RATES
from talkwire_nodes.codec.compiled import Array, Record, record
from talkwire_nodes.codec.standard.model import (
    FILTER_TABLE,
    MAX_ORDER,
    PITCH_FILTERS,
    PROBABILITY_BITS,
    models,
)
from talkwire_nodes.codec.standard.pitch import TERMS, filter_terms
from talkwire_nodes.codec.standard.spectrum import WINDOW, window


class Choices(NamedTuple):
    """The values here are only where a search may begin. Those in use are in choices.json."""

    # The noise's log spectrum: this share of the signal's, with less of its fine detail and of its slope,
    shaping: float = 0.6
    shaping_detail: float = 0.93
    shaping_slope: float = 0.8
    loud_shaping: float = 0.0  # its growth with each octave of level
    # plus the first cosines of the frequency, in nepers.
    tilt1: float = 0.0
    tilt2: float = 0.0
    tilt3: float = 0.0
    tilt4: float = 0.0
    tilt5: float = 0.0
    tilt6: float = 0.0
    # That spectrum is fitted to the packet and the one before, whose weight runs between these.
    early_weight: float = 0.2
    late_weight: float = 0.7
    # A packet's level is that of its residual, moved this far towards that of the signal.
    signal_share: float = 0.1
    # The step's slope against the level, above and below the mean, and the level's fastest fall per packet.
    loud_slope: float = 0.6
    quiet_slope: float = 0.6
    level_fall: float = 1.0
    level_rate: float = 0.003
    # The step's distance from the mean level at no bits, and how it answers credit beyond the reserve.
    step_offset: float = 0.6
    reserve: float = 20.0
    thrift: float = 0.8
    trim_rate: float = 0.004
    recovery_patience: float = 0.05
    # Linear prediction: the weight of the last half packet, the noise assumed, and the bits that error costs.
    past_weight: float = 0.3
    assumed_noise: float = 0.5
    lsf_worth: float = 5.0
    # Pitch: the say of neighbouring lags, a bias towards weak filters, and the bits that a filter must save.
    lag_neighbours: float = 0.5
    pitch_caution: float = 1.05
    pitch_whitening: float = 0.95  # under 1, the search sees some of the formants
    pitch_bits: float = 8.0
    # The trellis: the price of a pulse against the local mean, and of a zero from the odd quantiser.
    pulse_price: float = 0.4
    price_rate: float = 0.1
    price_floor: float = 0.3
    zero_price: float = 0.1
    comfort_noise: float = 1.0
    """Whether long pauses are sent as noise of the same level and colour."""


FILE = Path(__file__).with_name("choices.json")
CHOICES = {
    (int(rate), tune): Choices(**values)
    for rate, tunes in json.loads(FILE.read_text()).items()
    for tune, values in tunes.items()
}

TUNING = record(
    **dict.fromkeys(Choices._fields, "f4"),
    lifter=("f4", MAX_ORDER),
    tilt=("f4", MAX_ORDER),
    filter_terms=("f4", (TERMS, PITCH_FILTERS)),
    filter_prices=("f4", PITCH_FILTERS),
    long_window=WINDOW,
    short_window=WINDOW,
)


def tabulate(choices: Choices, model: Record) -> Array:
    """The choices, with the tables that the kernels need for them."""
    samples, quefrency = int(model["samples"]), np.arange(1, MAX_ORDER + 1)
    lifter = choices.shaping * choices.shaping_detail ** (quefrency - 1)
    lifter[0] *= choices.shaping_slope
    tilt = np.pad([getattr(choices, f"tilt{k}") for k in range(1, 7)], (0, MAX_ORDER - 6))
    frequencies = np.diff(model["tables"][FILTER_TABLE : FILTER_TABLE + 2]).ravel()
    bits = choices.pitch_bits + PROBABILITY_BITS - np.log2(frequencies)
    tables = (
        lifter,
        tilt * quefrency,
        filter_terms(model["pitch_filters"]),
        2 ** (2 * bits / samples),
        window(samples, samples, choices.early_weight, choices.late_weight),
        window(samples, samples // 2, 0, choices.past_weight),
    )
    return np.array((*choices, *tables), TUNING)


@functools.cache
def tunings() -> Array:
    """One tuning for each key of `CHOICES`, in order."""
    return np.array(
        [tabulate(choices, models()[RATES.index(rate)]) for (rate, _), choices in CHOICES.items()]
    )
