"""The constants and trained tables of version 1 of the standard bitstream. None of them may ever change."""

import functools
from pathlib import Path

import numpy as np

from talkwire_nodes.codec.compiled import Array, record

MAX_ORDER = 16
PITCH_TAPS = 5
HISTORY = 480
"""Samples kept from before a packet: more than the longest lag and the longest analysis window together."""
SYMBOLS = 16
"""The size of every alphabet."""
PROBABILITY_BITS = 15

NOISE, UNVOICED, VOICED = 0, 1, 2
"""Kinds of packet. `VOICED + b` takes its pitch filter from bank b."""
KINDS = 4
PITCH_FILTERS = (KINDS - VOICED) * SYMBOLS
STEPS = 64
STEPS_PER_OCTAVE = 3
LEAST_STEP_OCTAVE = -20
STEP_SIZES = np.array(
    [(1, 1.25, 1.625)[i % 3] * 2.0 ** (i // 3 + LEAST_STEP_OCTAVE) for i in range(STEPS)], np.float32
)
LEAST_SCALE = -4
"""Scale symbol s declares that the packet's mean pulse is near 2 ** (s + LEAST_SCALE) steps."""
CLASSES_PER_OCTAVE = 6
LEAST_CLASS_OCTAVE = -6
CLASSES = 9 * CLASSES_PER_OCTAVE
"""Scales with pulse tables of their own. Larger ones share one more octave, and send low bits as they are."""
RBF_INPUTS = 5
LSF_CONTEXTS = 6

# Rows of `tables`, each the cumulative frequencies of one alphabet.
KIND_TABLE = 0
STEP_TABLE = 1  # + 1 unless the packet is noise
LAG_TABLE = 3
FILTER_TABLE = 4  # + bank
SCALE_TABLE = 6  # + 1 if voiced
LSF_TABLE = 8  # + MAX_ORDER * context + coefficient
PULSE_TABLE = LSF_TABLE + MAX_ORDER * LSF_CONTEXTS  # + 2 * class + quantiser
TABLES = PULSE_TABLE + 2 * (CLASSES + CLASSES_PER_OCTAVE)

MODEL = record(
    samples="i8",
    order="i8",
    least_lag="i8",
    lag_low_bits="i8",
    lsf_step="f4",
    lsf_mean=("f4", MAX_ORDER),
    lsf_memory=("f4", (MAX_ORDER, MAX_ORDER)),
    lsf_chain=("f4", (MAX_ORDER, MAX_ORDER)),
    pitch_filters=("f4", (PITCH_FILTERS, PITCH_TAPS)),
    member_rates=("f4", 8),
    member_floors=("f4", 8),
    member_weights=("f4", (2, 8)),
    rbf_gains=("f4", (RBF_INPUTS, 8)),
    rbf_centres=("f4", (RBF_INPUTS, 8)),
    rbf_weights=("f4", (2, 8)),
    member_adaptation=("f4", 8),
    rbf_adaptation=("f4", 8),
    tables=("i4", (TABLES, SYMBOLS + 1)),
)

FILE = Path(__file__).with_name("model_v1.npy")


@functools.cache
def models() -> Array:
    """One model for each of `RATES`."""
    return np.load(FILE).astype(MODEL)
