"""The loop that encoder and decoder share: predict, add the quantised error, adapt the step, retrain."""

import numpy as np

from talkwire_nodes.codec.coding import PREDICTORS, Coding
from talkwire_nodes.codec.compiled import Array, Record, f32, inner, record
from talkwire_nodes.codec.paper.networks import (
    FRAME,
    NETWORK,
    ORDER,
    WORK,
    predict,
    train_greedy,
    train_linear,
    train_mixture,
)

_RBF1, _RBF2, _COMMITTEE, _LPC = range(len(PREDICTORS))
_LEAD = ORDER + 1
STATE = record(
    greedy=NETWORK,
    other=NETWORK,
    decoded=("f4", _LEAD + FRAME),
    filled="i8",
    step="f4",
    peak="f4",
    trained="?",
    samples="i8",
    bits="i8",
    predictor="i8",
    inputs="i8",
    neurons="i8",
    spread="f4",
    since_recovery="i8",
    recover="?",
    exact="?",
    last="f4",
)
"""`other` is RBF-2 or the linear predictor. `spread` is relative to `peak`, the largest sample so far."""

# Step multipliers by the index's magnitude; those for b bits start at 2 ** (b - 1). They are Jayant's for
# 2 to 4 bits. Those for 5 bits, and the ridge in networks.py, were chosen on the training speech.
_MULTIPLIERS = np.array(
    (
        *(0, 0, 0.8, 1.6),
        *(0.9, 0.9, 1.25, 1.75),
        *(0.9, 0.9, 0.9, 0.9, 1.2, 1.6, 2.0, 2.4),
        *(0.9, 0.9, 0.9, 0.9, 0.95, 1.0, 1.05, 1.1, 1.2, 1.3, 1.5, 1.7, 2.0, 2.3, 2.6, 3.0),
    ),
    np.float32,
)
_LEAST_STEP, _FIRST_STEP, _MOST_STEP = f32(2.0**-18), f32(2.0**-9), f32(0.5)


def constants() -> tuple[Array]:
    return (np.zeros(1, WORK),)


def configure(state: Record, coding: Coding) -> None:
    state["samples"], state["bits"] = coding.packet_samples, coding.bits
    state["predictor"], state["inputs"] = PREDICTORS.index(coding.predictor), ORDER * (1 + coding.delta)
    state["neurons"], state["spread"] = 20, 0.4


@inner
def forget(state: Record) -> None:
    for n in range(_LEAD):
        state.decoded[n] = 0
    state.filled, state.step, state.peak, state.trained = 0, _FIRST_STEP, _FIRST_STEP, False


@inner
def _train(state: Record, work: Record) -> None:
    decoded = state.decoded
    for n in range(FRAME):
        work.target[n] = decoded[_LEAD + n]
    for k in range(ORDER):
        for n in range(FRAME):
            work.inputs[k, n] = decoded[ORDER - k + n]
            work.inputs[ORDER + k, n] = decoded[ORDER - k + n] - decoded[ORDER - 1 - k + n]
    if state.predictor == _LPC:
        train_linear(work, state.other, state.inputs)
    else:
        if state.predictor != _RBF2:
            train_greedy(work, state.greedy, state.inputs, state.neurons, state.spread * state.peak)
        if state.predictor != _RBF1:
            train_mixture(work, state.other, state.inputs, state.neurons)
    for n in range(_LEAD):
        decoded[n] = decoded[FRAME + n]
    state.filled, state.trained = 0, True


@inner
def _predict(state: Record, work: Record) -> float:
    last, vector = ORDER + state.filled, work.vector
    if not state.trained:
        return state.decoded[last] * f32(0.875)
    for k in range(ORDER):
        vector[k] = state.decoded[last - k]
        vector[ORDER + k] = state.decoded[last - k] - state.decoded[last - k - 1]
    value, neurons = f32(0), state.neurons * (state.predictor != _LPC)
    if state.predictor != _RBF1:
        value += predict(state.other, vector, state.inputs, neurons)
    if state.predictor == _RBF1 or state.predictor == _COMMITTEE:
        value += predict(state.greedy, vector, state.inputs, neurons)
    value *= f32(0.5 if state.predictor == _COMMITTEE else 1)
    return value if abs(value) <= state.peak + state.peak else state.decoded[last]


@inner
def code_packet(state: Record, work: Record, samples: Array, packet: Array, encoding: bool) -> None:
    """Leave the decoded samples in `samples`. An index is a sign and a magnitude; the top bit is first."""
    levels, register, held, at = 1 << state.bits - 1, 0, 0, 0
    for n in range(state.samples):
        predicted = _predict(state, work)
        if encoding:
            error = samples[n] - predicted
            index = min(int(abs(error) / state.step), levels - 1) + levels * (error < 0)
            register, held = (register << state.bits | index) & 0xFFFF, held + state.bits
            if held >= 8:
                packet[at], held, at = register >> held - 8 & 0xFF, held - 8, at + 1
        else:
            if held < state.bits:
                register, held, at = (register << 8 | packet[at]) & 0xFFFF, held + 8, at + 1
            held -= state.bits
            index = register >> held & 2 * levels - 1
        size = index & levels - 1
        change = f32(size + 0.5) * state.step
        value = min(max(predicted + (change if index < levels else -change), f32(-1)), f32(1))
        state.step = min(max(state.step * _MULTIPLIERS[levels + size], _LEAST_STEP), _MOST_STEP)
        samples[n] = state.decoded[_LEAD + state.filled] = value
        state.peak, state.filled = max(state.peak, abs(value)), state.filled + 1
        if state.filled == FRAME:
            _train(state, work)
