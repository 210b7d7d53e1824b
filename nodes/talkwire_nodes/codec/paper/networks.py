"""The paper's predictors, trained on the last 200 decoded samples.

Both ends train them, so every operation is exact and in a fixed order. A neuron's activation is kept as
`exp(-t) - 1`, which the bias makes equivalent and which stays precise in quiet speech.
"""

import numpy as np

from talkwire_nodes.codec.compiled import Array, Record, f32, inlined, inner, record
from talkwire_nodes.codec.lane_ops import if_less
from talkwire_nodes.jit.lanes import Lanes, load, maximum, minimum, splat, spread, store, total

ORDER = 10
FRAME = 200
MAX_NEURONS = 104
NETWORK = record(centres=("f4", (2 * ORDER, MAX_NEURONS)), weights=("f4", MAX_NEURONS), bias="f4", gain="f4")
"""Neuron j gives `exp(-gain * distance ** 2) - 1`. The linear predictor has only weights and a bias."""
WORK = record(
    inputs=("f4", (2 * ORDER, FRAME)),
    target=("f4", FRAME),
    rows=("f4", (FRAME, FRAME)),
    design=("f4", (MAX_NEURONS, FRAME)),
    energies=("f4", FRAME),
    floors=("f4", FRAME),
    matches=("f4", FRAME),
    vector=("f4", 2 * ORDER + 4),
    masses=("f4", MAX_NEURONS),
    variances=("f4", MAX_NEURONS),
    means=("f4", MAX_NEURONS),
    gram=("f8", (MAX_NEURONS + 1, MAX_NEURONS)),
)
"""Row d of `inputs` is input d for each sample of `target`. Nothing in it outlasts one training."""

_KMEANS_ROUNDS, _EM_ROUNDS = 3, 10
_RIDGE = 1e-5
_TINY = f32(1e-18)
_HALF_POINT = 0.8326
"""sqrt(ln 2), so that a neuron's response falls to a half at the distance of its spread."""


@inlined
def _decay(t: Lanes) -> Lanes:
    """exp(-t) - 1 for t from 0 up: a series at t / 32, then five doublings."""
    u = minimum(t, splat(16)) * splat(-1 / 32)
    value = u * (splat(1) + u * (splat(1 / 2) + u * (splat(1 / 6) + u * splat(1 / 24))))
    for _ in range(5):
        value *= value + splat(2)
    return value


@inlined
def _log(value: float) -> float:
    """The natural logarithm, without libm: ln x = 64 ln r, where r is the 64th root and so is near 1."""
    root = np.float64(value)
    for _ in range(6):
        root = np.sqrt(root)
    return 128 * (root - 1) / (root + 1)


@inlined
def _dot(first: Array, i: int, second: Array, j: int) -> float:
    """Of row i of one array and row j of another."""
    a = b = c = d = e = splat(0)
    for n in range(0, FRAME, 40):
        p, q = i * FRAME + n, j * FRAME + n
        a += load(first, p) * load(second, q)
        b += load(first, p + 8) * load(second, q + 8)
        c += load(first, p + 16) * load(second, q + 16)
        d += load(first, p + 24) * load(second, q + 24)
        e += load(first, p + 32) * load(second, q + 32)
    return total(a + b + c + d + e)


@inlined
def _sum(rows: Array, i: int) -> float:
    sums = splat(0)
    for n in range(0, FRAME, 8):
        sums += load(rows, i * FRAME + n)
    return total(sums)


@inlined
def _remove_mean(rows: Array, i: int) -> float:
    mean = _sum(rows, i) / f32(FRAME)
    for n in range(i * FRAME, (i + 1) * FRAME, 8):
        store(rows, n, load(rows, n) - splat(mean))
    return mean


@inner
def _measure(work: Record, inputs: int, row: int) -> None:
    """Set a row of `rows` to the squared distance of each training vector from `vector`."""
    for n in range(0, FRAME, 40):
        a = b = c = d = e = splat(0)
        for k in range(inputs):
            at, centre = k * FRAME + n, spread(work.vector, k)
            p, q = load(work.inputs, at) - centre, load(work.inputs, at + 8) - centre
            r, s = load(work.inputs, at + 16) - centre, load(work.inputs, at + 24) - centre
            t = load(work.inputs, at + 32) - centre
            a, b, c, d, e = a + p * p, b + q * q, c + r * r, d + s * s, e + t * t
        at = row * FRAME + n
        store(work.rows, at, a)
        store(work.rows, at + 8, b)
        store(work.rows, at + 16, c)
        store(work.rows, at + 24, d)
        store(work.rows, at + 32, e)


@inner
def _measure_centres(work: Record, network: Record, inputs: int, neurons: int) -> None:
    for j in range(neurons):
        for k in range(inputs):
            work.vector[k] = network.centres[k, j]
        _measure(work, inputs, j)


@inner
def _solve(work: Record, network: Record, count: int) -> None:
    """The least-squares weights of the first rows of `design`, by Cholesky's method, and the bias."""
    gram, trace = work.gram, 0.0
    for i in range(count):
        work.means[i] = _remove_mean(work.design, i)
        gram[count, i] = _dot(work.design, i, work.target, 0)
        for j in range(i + 1):
            gram[i, j] = _dot(work.design, i, work.design, j)
        trace += gram[i, i]
    ridge = _RIDGE * trace / count + 1e-30
    for i in range(count + 1):
        for j in range(min(i + 1, count)):
            value = gram[i, j]
            for k in range(j):
                value -= gram[i, k] * gram[j, k]
            gram[i, j] = np.sqrt(max(value, 0.0) + ridge) if i == j else value / gram[j, j]
    network.bias = _sum(work.target, 0) / f32(FRAME)
    for i in range(count - 1, -1, -1):
        for k in range(i + 1, count):
            gram[count, i] -= gram[k, i] * gram[count, k]
        gram[count, i] /= gram[i, i]
        network.weights[i] = gram[count, i]
        network.bias -= network.weights[i] * work.means[i]


@inner
def _fit_outputs(work: Record, network: Record, inputs: int, neurons: int) -> None:
    _measure_centres(work, network, inputs, neurons)
    for n in range(0, neurons * FRAME, 8):
        store(work.design, n, _decay(load(work.rows, n) * splat(network.gain)))
    _solve(work, network, neurons)


@inner
def train_linear(work: Record, network: Record, inputs: int) -> None:
    for n in range(0, inputs * FRAME, 8):
        store(work.design, n, load(work.inputs, n))
    _solve(work, network, inputs)


@inner
def train_greedy(work: Record, network: Record, inputs: int, neurons: int, spread_: float) -> None:
    """RBF-1: each new centre is the training vector that lowers the error most (orthogonal least squares)."""
    network.gain = (_HALF_POINT / spread_) * (_HALF_POINT / spread_)
    rows, basis = work.rows, work.design
    for i in range(FRAME):
        for k in range(inputs):
            work.vector[k] = work.inputs[k, i]
        _measure(work, inputs, i)
        for n in range(i * FRAME, (i + 1) * FRAME, 8):
            store(rows, n, _decay(load(rows, n) * splat(network.gain)))
        _remove_mean(rows, i)
        work.energies[i], work.matches[i] = _dot(rows, i, rows, i), _dot(rows, i, work.target, 0)
        work.floors[i] = work.energies[i] * f32(1e-5) + _TINY
    for j in range(neurons):
        best, most = 0, f32(-1)
        for i in range(FRAME):
            gain = work.matches[i] * work.matches[i] / (max(work.energies[i], f32(0)) + work.floors[i])
            if gain > most:
                best, most = i, gain
        for k in range(inputs):
            network.centres[k, j] = work.inputs[k, best]
        for n in range(0, FRAME, 8):
            store(basis, j * FRAME + n, load(rows, best * FRAME + n))
        for earlier in range(j):
            share = splat(_dot(basis, j, basis, earlier))
            for n in range(0, FRAME, 8):
                at = j * FRAME + n
                store(basis, at, load(basis, at) - share * load(basis, earlier * FRAME + n))
        length = splat(np.sqrt(_dot(basis, j, basis, j) + work.floors[best] * f32(0.01)))
        for n in range(j * FRAME, (j + 1) * FRAME, 8):
            store(basis, n, load(basis, n) / length)
        explained = _dot(basis, j, work.target, 0)
        for i in range(FRAME):
            along = _dot(rows, i, basis, j)
            work.energies[i] -= along * along
            work.matches[i] -= along * explained
        work.floors[best] = np.inf
    _fit_outputs(work, network, inputs, neurons)


@inner
def _share_out(work: Record, inputs: int, neurons: int, hard: bool) -> None:
    """Set `design` to each centre's share of each vector: all to the nearest, or by circular Gaussians."""
    for j in range(neurons):
        scale, offset = 1.0, 0.0
        if not hard:
            scale = 0.5 / work.variances[j]
            offset = 0.5 * inputs * _log(work.variances[j]) - _log(work.masses[j])
        for n in range(j * FRAME, (j + 1) * FRAME, 8):
            store(work.design, n, load(work.rows, n) * splat(scale) + splat(offset))
    for n in range(0, FRAME, 8):
        least, sums = load(work.design, n), splat(0)
        for j in range(neurons):
            least = minimum(load(work.design, j * FRAME + n), least)
        for j in range(neurons):
            excess = load(work.design, j * FRAME + n) - least
            share = if_less(splat(0), excess, splat(0), splat(1)) if hard else _decay(excess) + splat(1)
            store(work.design, j * FRAME + n, share)
            sums += share
        sums = splat(1) / maximum(sums, splat(1))
        for j in range(neurons):
            store(work.design, j * FRAME + n, load(work.design, j * FRAME + n) * sums)


@inner
def train_mixture(work: Record, network: Record, inputs: int, neurons: int) -> None:
    """RBF-2: centres by k-means and then EM, and as variance their largest squared distance."""
    centres = network.centres
    for j in range(neurons):
        for k in range(inputs):
            centres[k, j] = work.inputs[k, (2 * j + 1) * FRAME // (2 * neurons)]
    floor = _dot(work.target, 0, work.target, 0) * f32(1e-2 / FRAME) + _TINY
    for round_ in range(_KMEANS_ROUNDS + _EM_ROUNDS):
        _measure_centres(work, network, inputs, neurons)
        _share_out(work, inputs, neurons, round_ < _KMEANS_ROUNDS)
        for j in range(neurons):
            mass = work.masses[j] = _sum(work.design, j) + f32(1e-3)
            scatter = _dot(work.design, j, work.rows, j) / mass
            for k in range(inputs):
                moved = (_dot(work.design, j, work.inputs, k) + f32(1e-3) * centres[k, j]) / mass
                scatter -= (moved - centres[k, j]) * (moved - centres[k, j])
                centres[k, j] = moved
            work.variances[j] = max(scatter / f32(inputs), floor)
    widest = _TINY
    for i in range(neurons):
        for j in range(i):
            distance = f32(0)
            for k in range(inputs):
                distance += (centres[k, i] - centres[k, j]) * (centres[k, i] - centres[k, j])
            widest = max(widest, distance)
    network.gain = f32(0.5) / widest
    _fit_outputs(work, network, inputs, neurons)


@inner
def predict(network: Record, vector: Array, inputs: int, neurons: int) -> float:
    """With no neurons, the network is linear."""
    sums = splat(0)
    for j in range(0, neurons or inputs, 8):
        if neurons:
            distance = splat(0)
            for k in range(inputs):
                offset = load(network.centres, k * MAX_NEURONS + j) - spread(vector, k)
                distance += offset * offset
            sums += _decay(distance * splat(network.gain)) * load(network.weights, j)
        else:
            sums += load(vector, j) * load(network.weights, j)
    return total(sums) + network.bias
