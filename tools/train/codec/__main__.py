"""Trains the standard codec's tables on `background/`: `python -m train.codec OUT.npy`, about two minutes.

Each round encodes the speech with the tables so far, and refits them to what the encoder chose. The tables
are part of the bitstream, so a new training is a new version of it: never replace a released `model_vN.npy`.
"""

import sys
from itertools import cycle

import numpy as np
import scipy.signal

from talkwire.frames import Floats
from talkwire_nodes.codec.coding import RATES
from talkwire_nodes.codec.compiled import Array
from talkwire_nodes.codec.standard import model as m
from talkwire_nodes.codec.standard.packet import CLASS_MEANS
from talkwire_nodes.codec.standard.pitch import filter_terms
from talkwire_nodes.codec.standard.tuning import CHOICES
from train.codec.committee import fit_rates, fit_weights, pulse_counts
from train.codec.speech import clips
from train.codec.trace import trace

_ROUNDS = 5
_LSF_STEP = {8000: 0.36, 16000: 0.26}
_ORDER = {8000: 10, 16000: 16}
_LONGEST_MEMORY = 0.25
"""The share of an error in the LSFs, after a loss, that may outlive a packet.

Left free it is 0.8, which gains nothing in PESQ and costs 0.25 at 3 % loss.
"""
_BITRATES = {8000: (16, 16, 12, 24, 16, 16, 32, 24, 16, 56), 16000: (32, 24, 16, 32, 32, 48, 12, 32, 24, 64)}


def cumulative(counts: Array) -> Array:
    """Cumulative frequencies in which every symbol is possible."""
    whole = 1 << m.PROBABILITY_BITS
    shares = np.cumsum(counts, -1) / counts.sum(-1, keepdims=True)
    ends = np.rint(shares * (whole - m.SYMBOLS)).astype(int) + np.arange(1, m.SYMBOLS + 1)
    return np.concatenate((np.zeros_like(ends[..., :1]), ends), -1)


def prior_counts() -> Array:
    """A few imagined symbols for each table, which decide those that the speech does not reach."""
    counts, symbols = np.ones((m.TABLES, m.SYMBOLS)), np.arange(m.SYMBOLS)
    counts[m.KIND_TABLE, 2 * m.KINDS :] = 0
    counts[m.LSF_TABLE : m.PULSE_TABLE] = 8 * 0.55**symbols
    for table in range(m.TABLES - m.PULSE_TABLE):
        mean = CLASS_MEANS[table // 2] / (2 if table // 2 < m.CLASSES else 4)
        counts[m.PULSE_TABLE + table] = 50 * (mean / (1 + mean)) ** symbols / (1 + mean)
    return counts


def first_model(rate: int) -> Array:
    model, order = np.zeros((), m.MODEL), _ORDER[rate]
    model["samples"], model["order"], model["lsf_step"] = rate // 100, order, _LSF_STEP[rate]
    model["least_lag"], model["lag_low_bits"] = 18 * rate // 8000, 2 + rate // 8000
    model["lsf_mean"][:order] = np.pi * np.arange(0.7, order) / (order + 1)
    model["lsf_memory"][:order, :order] = _LONGEST_MEMORY * np.eye(order)
    rng, offsets = np.random.default_rng(0), np.arange(m.PITCH_TAPS) - m.PITCH_TAPS // 2
    shapes = np.exp(-(((offsets - rng.uniform(-0.6, 0.6, (m.PITCH_FILTERS, 1))) / 0.8) ** 2))
    model["pitch_filters"] = (
        shapes / shapes.sum(1, keepdims=True) * np.linspace(0.3, 1, m.PITCH_FILTERS)[:, None]
    )
    model["member_rates"] = (1, 0.4, 1, 0.3, 0.15, 0.03, 0.6, 0.1)
    model["member_floors"] = (0.5, 0.3, 0.5, 0.3, 0.1, 0.05, 0.3, 0)
    model["member_weights"] = (0, 0.1, 0, 0, 0.3, 0.3, 0.1, 0)
    model["member_adaptation"] = model["rbf_adaptation"] = 0.001
    model["tables"] = cumulative(prior_counts())
    return model


def fit_lsf(model: Array, rows: Array) -> None:
    """Regress the LSFs on the last packet's, and each one's surprise on those before it."""
    order = model["order"]
    rows = rows[(rows["packet"]["recovery"] == 0) & (rows["packet"]["kind"] != m.NOISE)]
    lsf, last = rows["lsf"][:, :order].astype(float), rows["remembered"][:, :order].astype(float)
    last -= last.mean(0)
    memory = np.linalg.lstsq(last, lsf - lsf.mean(0))[0]
    values, vectors = np.linalg.eig(memory)
    memory = (vectors * (values * np.minimum(_LONGEST_MEMORY / abs(values), 1)) @ np.linalg.inv(vectors)).real
    root = np.linalg.cholesky(np.cov((lsf - last @ memory).T))
    model["lsf_mean"][:order], model["lsf_memory"][:order, :order] = lsf.mean(0), memory
    model["lsf_chain"][:order, :order] = np.triu((root / np.diag(root)).T, 1)


def fit_pitch(model: Array, rows: Array) -> None:
    """Lloyd's method on the logarithm of what each filter leaves."""
    rows = rows[rows["packet"]["kind"] >= m.VOICED]
    terms, filters = rows["terms"] / rows["energy"][:, None], model["pitch_filters"]
    prices = np.ones(m.PITCH_FILTERS, np.float32)
    for _ in range(12):
        left = np.maximum(1 + terms @ filter_terms(filters), 0.02)
        chosen = (left * prices).argmin(1)
        counts = np.bincount(chosen, minlength=m.PITCH_FILTERS) + 1
        prices = (counts ** (-1 / model["samples"])).astype(np.float32)
        for i in np.flatnonzero(counts > 20):
            sums = (terms[chosen == i] / left[chosen == i, i, None]).sum(0)
            cross, power = np.zeros(m.PITCH_TAPS), np.zeros((m.PITCH_TAPS, m.PITCH_TAPS))
            starts = np.cumsum([0, *range(2, m.PITCH_TAPS + 2)])
            for tap in range(m.PITCH_TAPS):
                cross[tap] = sums[starts[tap]]
                power[tap, : tap + 1] = power[: tap + 1, tap] = sums[starts[tap] + 1 : starts[tap + 1]]
            filters[i] = np.linalg.solve(power, cross)


def field_counts(model: Array, packets: Array) -> Array:
    """How often each table but those of the pulses coded each symbol."""
    counts, kind = np.zeros((m.TABLES, m.SYMBOLS)), packets["kind"]
    voiced, pulsed = packets[kind >= m.VOICED], packets[kind != m.NOISE]
    np.add.at(counts, (m.KIND_TABLE, kind + m.KINDS * packets["recovery"]), 1)
    np.add.at(counts, (m.STEP_TABLE + (kind != m.NOISE), packets["step"] >> 2), 1)
    np.add.at(counts, (m.LAG_TABLE, voiced["lag"] - model["least_lag"] >> model["lag_low_bits"]), 1)
    np.add.at(counts, (m.FILTER_TABLE + voiced["kind"] - m.VOICED, voiced["filter"] % m.SYMBOLS), 1)
    np.add.at(counts, (m.SCALE_TABLE + (pulsed["kind"] >= m.VOICED), pulsed["scale"]), 1)
    sizes = np.minimum(abs(packets["lsf"]), m.SYMBOLS - 1)
    for i in range(model["order"]):
        np.add.at(counts, (packets["lsf_tables"][:, i], sizes[:, i]), 1)
    return counts


def pause_like(clip: Floats, rate: int, rng: np.random.Generator) -> Floats:
    """Quiet noise with the spectrum of the clip's quietest tenth of a second."""
    parts = clip[: len(clip) - len(clip) % (rate // 10)].reshape(-1, rate // 10)
    noise = scipy.signal.fftconvolve(rng.standard_normal(rate), parts[parts.std(1).argmin()] + 1e-9, "same")
    return (noise * 2 ** rng.uniform(-14, -10) / noise.std()).astype(np.float32)


def train(rate: int) -> Array:
    model, rng = first_model(rate), np.random.default_rng(0)
    tunes = cycle([CHOICES[rate, tune] for tune in ("perceived",) * 6 + ("snr",)])
    jobs = list(zip(clips(rate), tunes, cycle(_BITRATES[rate]), strict=False))
    jobs += [(pause_like(clip, rate, rng), *rest) for clip, *rest in jobs[::2]]  # type: ignore[misc]
    for round_ in range(_ROUNDS):
        rows = trace(model, jobs)
        packets = np.ascontiguousarray(rows["packet"])
        counts = prior_counts() + field_counts(model, packets)
        if round_ < _ROUNDS - 2:
            fit_lsf(model, rows)
            fit_pitch(model, rows)
        if round_ < _ROUNDS - 1:
            fit_weights(model, packets)
        if 0 < round_ < _ROUNDS - 1:
            fit_rates(model, packets)
        counts[m.PULSE_TABLE :] += pulse_counts(model, packets)
        model["tables"] = cumulative(counts)
        spent = (counts * (m.PROBABILITY_BITS - np.log2(np.diff(model["tables"])))).sum(1) / len(rows)
        edges = (0, m.STEP_TABLE, m.LAG_TABLE, m.FILTER_TABLE, m.SCALE_TABLE, m.LSF_TABLE, m.PULSE_TABLE)
        print(
            f"{rate} Hz, round {round_}: bits by field {np.add.reduceat(spent, edges).round(2)}", flush=True
        )
    return model


if __name__ == "__main__":
    np.save(sys.argv[1], np.array([train(rate) for rate in RATES]))
