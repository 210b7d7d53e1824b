"""Fits the committee that predicts the size of each pulse, and the tables of its size classes."""

from collections.abc import Collection

import numpy as np

from talkwire_nodes.codec.compiled import Array, f32, flag
from talkwire_nodes.codec.lane_ops import octaves
from talkwire_nodes.codec.standard.committee import MEMBERS, convene, hear
from talkwire_nodes.codec.standard.model import (
    CLASSES_PER_OCTAVE,
    LEAST_CLASS_OCTAVE,
    LEAST_SCALE,
    NOISE,
    PULSE_TABLE,
    RBF_INPUTS,
    SYMBOLS,
    TABLES,
    VOICED,
)
from talkwire_nodes.codec.standard.packet import CLASS_MEANS, code_packet, echo_of
from talkwire_nodes.codec.standard.range_coder import CODER, begin
from talkwire_nodes.jit.kernel import kernel
from talkwire_nodes.jit.lanes import store

EVERYONE = (*MEMBERS, "rbf", "adaptation")
_STEPS, _BATCH = 1500, 2048


@kernel()
def _votes(models: Array, packets: Array, votes: Array) -> None:
    model = models[0]
    for i in range(len(packets)):
        packet = packets[i]
        declared = CLASS_MEANS[(packet.scale + LEAST_SCALE - LEAST_CLASS_OCTAVE) * CLASSES_PER_OCTAVE]
        (floors, means, origin), previous = convene(model, declared), f32(0)
        for n in range(model.samples):
            store(votes, 8 * (i * model.samples + n), octaves(means) - origin)
            pulse, echo = packet.pulses[n], echo_of(packet, n + 1, declared)
            means, previous = (
                hear(model, means, floors, abs(pulse), abs(pulse - previous), echo, declared),
                pulse,
            )


@kernel()
def _count(models: Array, packets: Array, coders: Array, counts: Array) -> None:
    for i in range(len(packets)):
        begin(coders[0], flag(False))
        code_packet(coders[0], models[0], packets[i])
        for n in range(models[0].samples):
            counts[packets[i].tables[n], packets[i].symbols[n]] += 1


def pulse_counts(model: Array, packets: Array) -> Array:
    """How often each pulse table would code each symbol."""
    counts = np.zeros((TABLES, SYMBOLS))
    _count(model.reshape(1), packets[packets["kind"] != NOISE], np.zeros(1, CODER), counts)
    return counts[PULSE_TABLE:]


def pulse_bits(model: Array, packets: Array, tables_from: Array | None = None) -> float:
    """Bits a packet for the pulses' magnitudes, with tables fitted to `tables_from` or to themselves."""
    counts = pulse_counts(model, packets)
    known = (counts if tables_from is None else pulse_counts(model, tables_from)) + 0.05
    return float(-(counts * np.log2(known / known.sum(1, keepdims=True))).sum() / len(packets))


def fit_weights(model: Array, packets: Array, members: Collection[str] = EVERYONE) -> None:
    """Adam on the likelihood of the pulses' sizes, as if they were geometric. Only `members` get a say."""
    rng, samples = np.random.default_rng(0), int(model["samples"])
    packets = packets[packets["kind"] != NOISE]
    packets = packets[rng.permutation(len(packets))[: 2_000_000 // samples]]
    votes = np.empty((len(packets) * samples, 8), np.float32)
    _votes(model.reshape(1), packets, votes)
    sizes = np.abs(packets["pulses"][:, :samples]).ravel()
    declared = np.repeat(packets["scale"] + LEAST_SCALE, samples).astype(np.float32)
    voiced = np.repeat(np.eye(2, dtype=np.float32)[1 * (packets["kind"] >= VOICED)], samples, axis=0)
    heard = np.array([name in members for name in MEMBERS], np.float32)

    gains = np.tile(0.2 / votes[:, :RBF_INPUTS].std(0)[:, None], 8) * heard[:RBF_INPUTS, None]
    centres = gains * votes[rng.integers(len(votes), size=8), :RBF_INPUTS].T
    values = [np.zeros((2, 8), np.float32), np.zeros((2, 8), np.float32), gains, centres]
    masks = [heard, f32("rbf" in members), heard[:RBF_INPUTS, None], heard[:RBF_INPUTS, None]]
    means, powers = [0 * value for value in values], [0 * value for value in values]
    for step in range(1, _STEPS + 1):
        pick = rng.integers(len(votes), size=_BATCH)
        vote_, kind = votes[pick], voiced[pick]
        inputs = vote_[:, :RBF_INPUTS]
        nearness = 1 - inputs**2 @ gains**2 + 2 * inputs @ (gains * centres) - (centres**2).sum(0)
        nearness, rbf_weights = np.maximum(nearness, 0), kind @ values[1]
        mean = 2 ** (declared[pick] + (vote_ * (kind @ values[0]) + nearness**2 * rbf_weights).sum(1))
        slope = ((mean - sizes[pick]) / (mean + 1))[:, None]
        inner = slope * rbf_weights * nearness
        moment = inputs.T @ inner
        gradients = (
            kind.T @ (slope * vote_),
            kind.T @ (slope * nearness**2),
            centres * moment - gains * (inputs.T**2 @ inner),
            gains * moment - centres * inner.sum(0),
        )
        rate = 0.02 * min(step / 50, 1.01 - step / _STEPS)
        for value, gradient, mask, average, power in zip(
            values, gradients, masks, means, powers, strict=True
        ):
            average += 0.1 * (gradient - average)
            power += max(0.01, 1 / step) * (gradient**2 - power)
            value -= rate * mask * average / (np.sqrt(power) + 1e-6)
    model["member_weights"], model["rbf_weights"], model["rbf_gains"], model["rbf_centres"] = values
    model["member_adaptation"] *= heard * ("adaptation" in members)
    model["rbf_adaptation"] *= "adaptation" in members and "rbf" in members


def fit_rates(model: Array, packets: Array) -> None:
    """A coordinate search, on the coder's own bits, over the members' memories, floors and adaptation."""
    packets = packets[:: max(len(packets) * int(model["samples"]) // 800_000, 1)]
    least = pulse_bits(model, packets)
    for name in ("member_rates", "member_floors", "member_adaptation", "rbf_adaptation"):
        values = model[name]
        for i in range(len(values)):
            for factor in (0.5, 2) if "adaptation" in name else (0.75, 1 / 0.75):
                before = values[i]
                values[i] = min(before * factor, 1)
                if (bits := pulse_bits(model, packets)) < least:
                    least = bits
                    break
                values[i] = before
