"""Runs the standard encoder with any model and tuning, and records its choices."""

from collections.abc import Iterable

import numpy as np

from talkwire.frames import Floats
from talkwire_nodes.codec import Decoder, Encoder
from talkwire_nodes.codec.coding import RATES
from talkwire_nodes.codec.compiled import Array, record
from talkwire_nodes.codec.standard.encoding import encode_streams
from talkwire_nodes.codec.standard.model import MAX_ORDER
from talkwire_nodes.codec.standard.packet import PACKET
from talkwire_nodes.codec.standard.pitch import TERMS
from talkwire_nodes.codec.standard.tuning import CHOICES, Choices, tabulate
from talkwire_nodes.jit.kernel import kernel

TRACE = record(
    packet=PACKET,
    remembered=("f4", MAX_ORDER),
    lsf=("f4", MAX_ORDER),
    terms=("f4", TERMS),
    energy="f4",
    size="i8",
)
"""`lsf` is before quantisation, and `remembered` is the last packet's after it."""


def encoder_with(model: Array, choices: Choices, bitrate: float, effort: int = 1) -> Encoder:
    encoder = Encoder(100 * int(model["samples"]), bitrate, effort=effort)
    tunings = np.repeat(tabulate(choices, model), len(CHOICES))
    encoder.streams.constants = (np.repeat(model, len(RATES)), tunings, encoder.streams.constants[2])
    return encoder


def decoder_with(model: Array) -> Decoder:
    decoder = Decoder(100 * int(model["samples"]))
    decoder.streams.constants = (np.repeat(model, len(RATES)), decoder.streams.constants[1])
    return decoder


@kernel()
def _trace(states: Array, samples: Array, models: Array, tunings: Array, works: Array, rows: Array) -> None:
    bounds, ends, payload = np.arange(2), np.zeros(2, np.int64), np.zeros(256, np.uint8)
    work = works[0]
    for i in range(len(rows)):
        row = rows[i]
        for k in range(MAX_ORDER):
            row.remembered[k] = states[0].memory.lsf[k]
        block = samples[i * models[0].samples :]
        encode_streams(states, bounds[:1], bounds, block, payload, ends, models, tunings, works)
        row.packet, row.energy, row.size = work.packet, work.pitch.energy, ends[1]
        for k in range(MAX_ORDER):
            row.lsf[k] = work.analysis.lsf[k]
        for k in range(TERMS):
            row.terms[k] = work.pitch.terms[k]


def trace(model: Array, jobs: Iterable[tuple[Floats, Choices, float]]) -> Array:
    """A row for each packet that is not empty, from jobs of a clip, the encoder's choices and a bit rate."""
    parts = []
    for clip, choices, bitrate in jobs:
        streams = encoder_with(model, choices, bitrate).streams
        models, tunings, works = streams.constants
        rows = np.zeros(len(clip) // model["samples"], TRACE)
        _trace(streams.states.array, clip.copy(), models, tunings, works, rows)
        parts.append(rows[rows["size"] > 0])
    return np.concatenate(parts, dtype=TRACE)
