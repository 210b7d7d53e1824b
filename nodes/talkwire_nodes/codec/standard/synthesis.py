"""From a packet's fields to samples. Both ends run this, so every operation is exact and in a fixed order."""

import numpy as np

from talkwire_nodes.codec.coding import MAX_SAMPLES
from talkwire_nodes.codec.compiled import Record, f32, inlined, inner, record
from talkwire_nodes.codec.standard.model import HISTORY, MAX_ORDER, NOISE, PITCH_TAPS, STEP_SIZES, VOICED
from talkwire_nodes.jit.lanes import load, maximum, minimum, splat, spread, store

MEMORY = record(output=("f4", HISTORY + MAX_SAMPLES), lsf=("f4", MAX_ORDER), seed="i8")
"""All that one packet leaves for the next; zero at a recovery point. `lsf` is relative to the mean."""

FILTERS = record(
    lpc=("f4", MAX_ORDER),
    taps=("f4", PITCH_TAPS),
    lag="i8",
    excitation=("f4", MAX_SAMPLES),
    short_term=("f4", MAX_ORDER + MAX_SAMPLES),
    expected=("f4", MAX_ORDER),
    lsf_steps=("f4", MAX_ORDER),
    lsf=("f4", MAX_ORDER),
    halves=("f8", (2, MAX_ORDER + 3)),
)
"""One packet's predictors, and room to work them out. `lpc[k]` weighs the sample k + 1 ago."""

LEAST_GAP = f32(1 / 128)
_PI = f32(3.140625)
_NEVER_SUBNORMAL = f32(2.0**-60)
_SINE_SERIES = np.array([1 / (n * (n + 1)) for n in range(12, 0, -2)])


@inner
def forget(memory: Record) -> None:
    for n in range(HISTORY + MAX_SAMPLES):
        memory.output[n] = 0
    for i in range(MAX_ORDER):
        memory.lsf[i] = 0
    memory.seed = 0


@inner
def advance(memory: Record, samples: int) -> None:
    """Make the last packet part of the history."""
    for n in range(0, HISTORY, 8):
        store(memory.output, n, load(memory.output, n + samples))


@inner
def expect_lsf(model: Record, memory: Record, filters: Record, kind: int) -> None:
    """Predict the LSFs from the last packet's, which noise simply keeps, and give close ones finer steps."""
    low, high = splat(0), splat(0)
    for i in range(model.order):
        low += spread(memory.lsf, i) * load(model.lsf_memory, MAX_ORDER * i)
        high += spread(memory.lsf, i) * load(model.lsf_memory, MAX_ORDER * i + 8)
    if kind == NOISE:
        low, high = load(memory.lsf, 0), load(memory.lsf, 8)
    store(filters.expected, 0, low + load(model.lsf_mean, 0))
    store(filters.expected, 8, high + load(model.lsf_mean, 8))
    for i in range(model.order):
        below = filters.expected[i] - (filters.expected[i - 1] if i else f32(0))
        above = (filters.expected[i + 1] if i + 1 < model.order else _PI) - filters.expected[i]
        closeness = f32(1) / max(below, LEAST_GAP) + f32(1) / max(above, LEAST_GAP)
        filters.lsf_steps[i] = model.lsf_step / np.sqrt(closeness)


@inlined
def place_lsf(model: Record, filters: Record, i: int, index: int) -> None:
    """Set LSF i, above the one before, and let its move correct what is expected of those after it."""
    move = f32(index) * filters.lsf_steps[i]
    least = (filters.lsf[i - 1] if i else f32(0)) + LEAST_GAP
    most = _PI - f32(model.order - i) * LEAST_GAP
    filters.lsf[i] = min(max(filters.expected[i] + move, least), most)
    for at in (0, 8):
        chained = splat(move) * load(model.lsf_chain, MAX_ORDER * i + at)
        store(filters.expected, at, load(filters.expected, at) + chained)


@inner
def set_lpc(model: Record, filters: Record) -> None:
    """A(z) = (P(z) + Q(z)) / 2, where P has the even LSFs and a root at -1, and Q the odd and one at 1."""
    halves = filters.halves
    for j in range(MAX_ORDER + 3):
        halves[0, j] = halves[1, j] = 0
    halves[0, 2] = halves[0, 3] = halves[1, 2] = 1
    halves[1, 3] = -1
    for i in range(model.order):
        angle, sine = filters.lsf[i] - np.pi / 2, 1.0
        for factor in _SINE_SERIES:
            sine = 1 - angle * angle * factor * sine
        middle = 2 * angle * sine  # -2 cos(lsf)
        for j in range(MAX_ORDER + 2, 2, -1):
            halves[i & 1, j] += middle * halves[i & 1, j - 1] + halves[i & 1, j - 2]
    for k in range(MAX_ORDER):
        filters.lpc[k] = -0.5 * (halves[0, k + 3] + halves[1, k + 3]) if k < model.order else 0


@inner
def set_pitch(model: Record, packet: Record, filters: Record) -> None:
    filters.lag = packet.lag if packet.kind >= VOICED else model.least_lag
    for j in range(PITCH_TAPS):
        filters.taps[j] = model.pitch_filters[packet.filter, j] if packet.kind >= VOICED else 0


@inlined
def pitch_prediction(memory: Record, filters: Record, at: int) -> Record:
    """The pitch filter's prediction of the eight samples from `output[at]`."""
    predicted = splat(0)
    for j in range(PITCH_TAPS):
        predicted += spread(filters.taps, j) * load(memory.output, at - filters.lag - PITCH_TAPS // 2 + j)
    return predicted


@inlined
def next_noise(memory: Record) -> float:
    """Uniform in [-1, 1)."""
    memory.seed = (memory.seed * 1664525 + 1013904223) & 0xFFFFFFFF
    return f32((memory.seed >> 16) - 32768) * f32(1 / 32768)


@inner
def run_filters(model: Record, memory: Record, filters: Record) -> None:
    """Pass the excitation through the short-term and then the pitch predictor, into `output[HISTORY:]`."""
    short_term = filters.short_term
    for n in range(0, MAX_ORDER, 8):
        at = HISTORY - MAX_ORDER + n
        store(short_term, n, load(memory.output, at) - pitch_prediction(memory, filters, at))
    last = short_term[MAX_ORDER - 1]
    for n in range(model.samples):
        value = filters.excitation[n] + _NEVER_SUBNORMAL
        for k in range(MAX_ORDER - 1):
            value += filters.lpc[MAX_ORDER - 1 - k] * short_term[n + k]
        last = min(max(value + filters.lpc[0] * last, f32(-8)), f32(8))
        short_term[MAX_ORDER + n] = last
    for n in range(0, model.samples, 8):
        output = load(short_term, MAX_ORDER + n) + pitch_prediction(memory, filters, HISTORY + n)
        store(memory.output, HISTORY + n, minimum(maximum(output, splat(-2)), splat(2)))


@inner
def synthesise(model: Record, packet: Record, memory: Record, filters: Record) -> None:
    """Decode a packet into `output[HISTORY:]`, once its LSFs, LPC and pitch filter are set."""
    step = STEP_SIZES[packet.step]
    for i in range(model.order):
        memory.lsf[i] = filters.lsf[i] - model.lsf_mean[i]
    for n in range(model.samples):
        filters.excitation[n] = step * (next_noise(memory) if packet.kind == NOISE else packet.pulses[n])
    run_filters(model, memory, filters)
