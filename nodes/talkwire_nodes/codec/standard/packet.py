"""The fields of a packet and their order. Reading one needs no other packet."""

import numpy as np

from talkwire_nodes.codec.coding import MAX_SAMPLES
from talkwire_nodes.codec.compiled import Record, f32, i64, inlined, inner, record
from talkwire_nodes.codec.lane_ops import octaves
from talkwire_nodes.codec.standard.committee import activate, convene, hear, verdict
from talkwire_nodes.codec.standard.model import (
    CLASSES,
    CLASSES_PER_OCTAVE,
    FILTER_TABLE,
    KIND_TABLE,
    KINDS,
    LAG_TABLE,
    LEAST_CLASS_OCTAVE,
    LEAST_SCALE,
    LSF_TABLE,
    MAX_ORDER,
    NOISE,
    PULSE_TABLE,
    SCALE_TABLE,
    STEP_TABLE,
    SYMBOLS,
    VOICED,
)
from talkwire_nodes.codec.standard.range_coder import ESCAPE, code_bits, code_signed, code_symbol
from talkwire_nodes.jit.lanes import load, splat

PACKET = record(
    recovery="i8",
    kind="i8",
    step="i8",
    lag="i8",
    filter="i8",
    scale="i8",
    lsf=("i8", MAX_ORDER),
    pulses=("f4", MAX_SAMPLES),
    lsf_tables=("u1", MAX_ORDER),
    tables=("u1", MAX_SAMPLES),
    symbols=("u1", MAX_SAMPLES),
)
"""`pulses` are whole numbers of steps. Coding them leaves the tables and symbols used, for training."""

_MAX_LOW_BITS = 12
_LAST_CLASS = CLASSES + _MAX_LOW_BITS * CLASSES_PER_OCTAVE - 1
_SIXTHS = (1, 1.125, 1.25, 1.4375, 1.5625, 1.75)
CLASS_MEANS = np.array(
    [_SIXTHS[c % 6] * 2.0 ** (c // 6 + LEAST_CLASS_OCTAVE) for c in range(_LAST_CLASS + 1)], np.float32
)
_INVERSE_MEANS = 1 / CLASS_MEANS
_LOW_BITS = np.maximum((np.arange(_LAST_CLASS + 1) - CLASSES) // CLASSES_PER_OCTAVE + 1, 0)
_TABLES = PULSE_TABLE + 2 * (np.arange(_LAST_CLASS + 1) - np.maximum(_LOW_BITS - 1, 0) * CLASSES_PER_OCTAVE)


@inlined
def lsf_table(packet: Record, i: int) -> int:
    """The table for LSF index i, chosen by the size of those before it."""
    if packet.recovery or packet.kind == NOISE:
        return LSF_TABLE + MAX_ORDER * (5 if packet.recovery else 4) + i
    moved = 0
    for before in range(max(i - 4, 0), i):
        moved += abs(packet.lsf[before])
    return LSF_TABLE + MAX_ORDER * min(moved + 1 >> 1, 3) + i


@inlined
def echo_of(packet: Record, n: int, otherwise: float) -> float:
    """The size of the pulses one pitch lag before pulse n, if they are in this packet."""
    at = n - packet.lag
    if packet.kind < VOICED or at < 1:
        return otherwise
    sides = abs(packet.pulses[at - 1]) + abs(packet.pulses[at + 1])
    return (sides + abs(packet.pulses[at]) * f32(2)) * f32(0.25)


@inner
def _code_pulses(coder: Record, model: Record, packet: Record) -> None:
    """The trellis state says whether a pulse is an even number of steps, or else odd or zero."""
    voiced = int(packet.kind >= VOICED)
    weights, rbf_weights = load(model.member_weights, 8 * voiced), load(model.rbf_weights, 8 * voiced)
    declared_class = (packet.scale + LEAST_SCALE - LEAST_CLASS_OCTAVE) * CLASSES_PER_OCTAVE
    declared = CLASS_MEANS[declared_class]
    floors, means, origin = convene(model, declared)
    previous, state = f32(0), 0
    for n in range(model.samples):
        votes = octaves(means) - origin
        activations = activate(model, votes)
        predicted = verdict(votes, weights, activations, rbf_weights) * f32(CLASSES_PER_OCTAVE)
        size_class = min(max(int(predicted + f32(declared_class + 0.5)), 0), _LAST_CLASS)
        low_bits, odd = _LOW_BITS[size_class], state >> 1 & 1
        table = _TABLES[size_class] + odd

        steps = int(packet.pulses[n])
        index = code_signed(coder, model, table, low_bits, steps + (steps > 0) >> 1)
        pulse = f32(2 * index - odd * (int(index > 0) - int(index < 0)))
        packet.pulses[n] = pulse
        packet.tables[n], packet.symbols[n] = table, min(abs(index) >> low_bits, ESCAPE)
        state = (state << 1 | (index ^ state ^ state >> 2) & 1) & 7

        error = splat(min(abs(pulse) * _INVERSE_MEANS[size_class], f32(4)) - f32(1))
        weights += error * (votes * load(model.member_adaptation, 0))
        rbf_weights += error * (activations * load(model.rbf_adaptation, 0))
        echo = echo_of(packet, n + 1, declared)
        means = hear(model, means, floors, abs(pulse), abs(pulse - previous), echo, declared)
        previous = pulse


@inner
def _code_field(coder: Record, model: Record, table: int, low_bits: int, value: int) -> int:
    return code_symbol(coder, model, table, value >> low_bits) << low_bits | code_bits(coder, low_bits, value)


@inner
def code_packet(coder: Record, model: Record, packet: Record) -> None:
    """Write `packet`, or read into it."""
    none = i64(0)  # not a literal, for which numba would compile each callee again
    head = _code_field(coder, model, none + KIND_TABLE, none, packet.kind + KINDS * packet.recovery)
    packet.kind, packet.recovery = head % KINDS, head // KINDS % 2
    packet.step = _code_field(coder, model, STEP_TABLE + (packet.kind != NOISE), none + 2, packet.step)
    for i in range(model.order):
        packet.lsf_tables[i] = table = lsf_table(packet, i)
        packet.lsf[i] = code_signed(coder, model, table, none, packet.lsf[i])
    if packet.kind >= VOICED:
        bank, lag = packet.kind - VOICED, packet.lag - model.least_lag
        packet.lag = model.least_lag + _code_field(coder, model, none + LAG_TABLE, model.lag_low_bits, lag)
        entry = _code_field(coder, model, FILTER_TABLE + bank, none, packet.filter % SYMBOLS)
        packet.filter = bank * SYMBOLS + entry
    if packet.kind != NOISE:
        packet.scale = _code_field(coder, model, SCALE_TABLE + (packet.kind >= VOICED), none, packet.scale)
        _code_pulses(coder, model, packet)
