"""The encoder's short-term analysis: linear prediction, its quantisation, and the shape of the noise."""

import numpy as np

from talkwire_nodes.codec.coding import MAX_SAMPLES
from talkwire_nodes.codec.compiled import Array, Record, f32, inner, record
from talkwire_nodes.codec.standard.model import HISTORY, MAX_ORDER, PROBABILITY_BITS
from talkwire_nodes.codec.standard.packet import lsf_table
from talkwire_nodes.codec.standard.range_coder import ESCAPE
from talkwire_nodes.codec.standard.synthesis import expect_lsf, place_lsf, set_lpc
from talkwire_nodes.jit.lanes import fma, load, splat, spread, store, total

_NOISE = 32
"""Samples of the noise's impulse response, which stand before the signal and regularise the fit."""
_LEAD = _NOISE + MAX_ORDER
_SPAN = _LEAD + 2 * MAX_SAMPLES
_GRID = 128
_COSINES = np.cos(np.outer(np.arange(MAX_ORDER // 2 + 1), np.arange(_GRID + 8) * np.pi / _GRID)).astype("f4")
_COSINES[0] /= 2

WINDOW = record(past="i8", weights=("f4", _SPAN), total="f4")
ANALYSIS = record(
    forward=("f4", _SPAN),
    backward=("f4", MAX_ORDER + _SPAN),
    lpc=("f4", MAX_ORDER),
    input_lpc=("f4", MAX_ORDER),
    cepstrum=("f4", MAX_ORDER),
    weighting=("f4", MAX_ORDER),
    noise=("f4", _NOISE),
    series=("f4", MAX_ORDER // 2 + 1),
    grid=("f4", _GRID + 8),
    lsf=("f4", MAX_ORDER),
)


def window(samples: int, past: int, first: float, last: float) -> Array:
    """Weights for prediction errors: 1 in the packet, and from `first` to `last` in the samples before it."""
    weights = np.concatenate((np.linspace(first, last, past), np.ones(samples)))
    padded = np.concatenate((np.ones(_NOISE), np.zeros(MAX_ORDER), weights, np.zeros(_SPAN)))[:_SPAN]
    return np.array((past, padded, weights.sum()), WINDOW)


@inner
def fit_lpc(work: Record, signal: Array, window: Record, samples: int, order: int, noise: float) -> None:
    """Burg's method with weighted errors, as if `work.noise` had filtered white noise of that deviation."""
    span, gain = _LEAD + window.past + samples, splat(noise * np.sqrt(window.total))
    forward, backward, lpc = work.forward, work.backward, work.lpc
    for n in range(0, span, 8):
        value = gain * load(work.noise, n) if n < _NOISE else load(signal, HISTORY + samples - span + n)
        store(forward, n, value)
        store(backward, MAX_ORDER + n, value)
    for k in range(MAX_ORDER):
        lpc[k] = backward[k] = 0
    for m in range(order):
        cross, power, shift = splat(0), splat(1e-30), MAX_ORDER - 1 - m
        for n in range(0, span, 8):
            f, b, weight = load(forward, n), load(backward, shift + n), load(window.weights, n)
            cross = fma(weight * f, b, cross)
            power = fma(weight, fma(f, f, b * b), power)
        reflection = f32(1.9998) * total(cross) / total(power)
        for n in range(0, span, 8):
            f, b = load(forward, n), load(backward, shift + n)
            store(forward, n, fma(splat(-reflection), b, f))
            store(backward, shift + n, fma(splat(-reflection), f, b))
        for k in range(m + 1 >> 1):
            near, far = lpc[k], lpc[m - 1 - k]
            lpc[k], lpc[m - 1 - k] = near - reflection * far, far - reflection * near
        lpc[m] = reflection


@inner
def whiten(signal: Array, lpc: Array, start: int, stop: int, residual: Array) -> float:
    """`residual[start:stop]` is the error of predicting `signal`. Returns its energy from `HISTORY` on."""
    energy = splat(0)
    for n in range(start, stop, 8):
        predicted = splat(0)
        for k in range(MAX_ORDER):
            predicted = fma(spread(lpc, k), load(signal, n - 1 - k), predicted)
        error = load(signal, n) - predicted
        store(residual, n, error)
        if n >= HISTORY:
            energy = fma(error, error, energy)
    return total(energy)


@inner
def power_gain(lpc: Array, room: Array) -> float:
    """The power that white noise of power 1 has after 1 / A(z), from the reflection coefficients."""
    gain = 1.0
    for k in range(MAX_ORDER):
        room[k] = lpc[k]
    for m in range(MAX_ORDER - 1, -1, -1):
        reflection = room[m]
        factor = 1 / max(1 - reflection * reflection, 1e-4)
        for k in range(m + 1 >> 1):
            near, far = room[k], room[m - 1 - k]
            room[k], room[m - 1 - k] = (near + reflection * far) * factor, (far + reflection * near) * factor
        gain *= factor
    return gain


@inner
def shape_noise(work: Record, tuning: Record, strength: float) -> None:
    """Give the noise the log spectrum of `work.input_lpc`, smoothed, flattened and tilted.

    `weighting` becomes the predictor that whitens such noise, and `noise` its impulse response.
    """
    cepstrum, weighting = work.cepstrum, work.weighting  # cepstrum[k] is (k + 1) c(k + 1)
    for k in range(MAX_ORDER):
        value = f32(k + 1) * work.input_lpc[k]
        for j in range(k):
            value += cepstrum[j] * work.input_lpc[k - 1 - j]
        cepstrum[k] = value
    for k in range(MAX_ORDER):
        value = cepstrum[k] = cepstrum[k] * strength * tuning.lifter[k] + tuning.tilt[k]
        for j in range(k):
            value -= cepstrum[k - 1 - j] * weighting[j]
        weighting[k] = value * f32(1 / (k + 1))
    for n in range(1, MAX_ORDER + 1):
        value = f32(0)
        for j in range(n):
            value += weighting[n - 1 - j] * work.noise[j]
        work.noise[n] = value


@inner
def find_lsf(work: Record, order: int) -> bool:
    """The line spectral frequencies of `work.lpc`, unless some are too close together to tell apart."""
    half = order // 2
    for side in range(2):
        sign, term, found = f32(1 - 2 * side), f32(1), side
        work.series[half] = term
        for k in range(half):
            term = -work.lpc[k] - sign * (work.lpc[order - 1 - k] + term)
            work.series[half - 1 - k] = term
        for n in range(0, _GRID + 8, 8):
            value = splat(0)
            for k in range(half + 1):
                value = fma(spread(work.series, k), load(_COSINES, k * (_GRID + 8) + n), value)
            store(work.grid, n, value)
        for n in range(_GRID):
            left, right = work.grid[n], work.grid[n + 1]
            if (left < 0) != (right < 0) and found < order:
                work.lsf[found] = (n + left / (left - right)) * (np.pi / _GRID)
                found += 2
        if found < order:
            return False
    return True


@inner
def symbol_bits(model: Record, table: int, symbol: int) -> float:
    frequency = model.tables[table, symbol + 1] - model.tables[table, symbol]
    return f32(PROBABILITY_BITS) - np.log2(f32(frequency))


@inner
def quantise_lsf(
    model: Record, work: Record, memory: Record, filters: Record, packet: Record, worth: float
) -> None:
    """Choose indices for `work.lsf` that cost the fewest bits, their own and those of a worse prediction."""
    expect_lsf(model, memory, filters, packet.kind)
    for i in range(model.order):
        below = work.lsf[i] - (work.lsf[i - 1] if i else 0)
        above = (work.lsf[i + 1] if i + 1 < model.order else np.pi) - work.lsf[i]
        weight = worth * (1 / max(below, 0.01) + 1 / max(above, 0.01)) * filters.lsf_steps[i] ** 2
        wanted = (work.lsf[i] - filters.expected[i]) / filters.lsf_steps[i]
        table, size = lsf_table(packet, i), min(int(abs(wanted) + 0.5), 1000)
        best, least = 0, np.inf
        for trial in range(size, -1, -1):
            bits = symbol_bits(model, table, min(trial, ESCAPE)) + (trial > 0) + 6 * (trial >= ESCAPE)
            cost = weight * (abs(wanted) - trial) ** 2 + bits
            if cost > least:
                break
            best, least = trial, cost
        packet.lsf[i] = best if wanted > 0 else -best
        place_lsf(model, filters, i, packet.lsf[i])
    set_lpc(model, filters)
