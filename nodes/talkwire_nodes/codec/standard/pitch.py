"""The search for a pitch lag, and the encoder's choice of a filter for it."""

import numpy as np

from talkwire_nodes.codec.compiled import Array, Record, f32, i64, inner, record
from talkwire_nodes.codec.standard.model import (
    HISTORY,
    PITCH_FILTERS,
    PITCH_TAPS,
    SYMBOLS,
    UNVOICED,
    VOICED,
)
from talkwire_nodes.jit.lanes import fma, load, splat, spread, store, total

TERMS = PITCH_TAPS * (PITCH_TAPS + 3) // 2
PITCH = record(cross=("f4", 256), terms=("f4", TERMS), changes=("f4", PITCH_FILTERS), energy="f4")
"""`terms` are the correlations whose sum, weighted by `filter_terms`, is a filter's change in energy."""


def filter_terms(filters: Array) -> Array:
    """For each filter b, the factors of r and R in b'Rb - 2 b'r, in the order of `terms`."""
    rows = []
    for i in range(PITCH_TAPS):
        rows.append(-2 * filters[:, i])
        rows += [filters[:, i] * filters[:, j] * (1 if i == j else 2) for j in range(i + 1)]
    return np.array(rows)


@inner
def correlate(signal: Array, first: int, second: int, samples: int) -> float:
    sums = splat(0)
    for n in range(0, samples, 8):
        sums = fma(load(signal, first + n), load(signal, second + n), sums)
    return total(sums)


@inner
def find_lag(model: Record, work: Record, signal: Array, start: int, neighbours: float) -> int:
    """The lag that best predicts a packet's length of `signal` from `start`, helped by the lags beside it."""
    lags = SYMBOLS << model.lag_low_bits
    longest = model.least_lag + lags - 1
    first = start - longest
    for i in range(0, lags, 64):
        a = b = c = d = e = f = g = h = splat(0)
        for n in range(model.samples):
            sample, at = spread(signal, start + n), first + i + n
            a, b = fma(sample, load(signal, at), a), fma(sample, load(signal, at + 8), b)
            c, d = fma(sample, load(signal, at + 16), c), fma(sample, load(signal, at + 24), d)
            e, f = fma(sample, load(signal, at + 32), e), fma(sample, load(signal, at + 40), f)
            g, h = fma(sample, load(signal, at + 48), g), fma(sample, load(signal, at + 56), h)
        for j, sums in enumerate((a, b, c, d, e, f, g, h)):
            store(work.cross, i + 8 * j, sums)
    energy = correlate(signal, first, first, model.samples)
    least = f32(0.01) * correlate(signal, start, start, model.samples) + f32(1e-20)
    zero = f32(0)
    best, most, before, here = 0, zero, zero, max(work.cross[0], zero)
    for i in range(lags):
        after = max(work.cross[i + 1], zero) if i + 1 < lags else zero
        score = (here * here + neighbours * (before * before + after * after)) / (abs(energy) + least)
        if score > most:
            best, most = i, score
        energy += signal[first + i + model.samples] ** 2 - signal[first + i] ** 2
        before, here = here, after
    return longest - best


@inner
def choose_pitch(
    model: Record,
    tuning: Record,
    work: Record,
    residual: Array,
    packet: Record,
    noise: float,
    neighbours: float,
) -> None:
    """Make the packet voiced if a pitch filter saves more bits than it costs, over a noise of that energy."""
    packet.lag = find_lag(model, work, residual, i64(HISTORY), neighbours)
    here, term = i64(HISTORY), 0
    first = here - packet.lag - PITCH_TAPS // 2
    for i in range(PITCH_TAPS):
        for j in range(-1, i + 1):
            work.terms[term] = correlate(residual, first + i, here if j < 0 else first + j, model.samples)
            term += 1
        work.terms[term - 1] *= tuning.pitch_caution
    for at in range(0, PITCH_FILTERS, 8):
        change = splat(0)
        for term in range(TERMS):
            change = fma(
                spread(work.terms, term), load(tuning.filter_terms, term * PITCH_FILTERS + at), change
            )
        store(work.changes, at, change)
    energy = work.energy = correlate(residual, here, here, model.samples) + noise
    least = np.inf
    for i in range(PITCH_FILTERS):
        cost = (energy + work.changes[i]) * tuning.filter_prices[i]
        if cost < least:
            packet.filter, least = i, cost
    packet.kind = VOICED + packet.filter // SYMBOLS if least < energy else UNVOICED
