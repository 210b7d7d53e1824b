"""Trellis-coded quantisation with noise feedback: the search for a packet's pulses, one path to a lane.

A state is the last three bits of a shift register. Its middle bit selects the quantiser, and the parity of
the index, with the state's outer bits, makes the next bit. Everything here is in units of the step.
"""

import numpy as np

from talkwire_nodes.codec.coding import MAX_SAMPLES
from talkwire_nodes.codec.compiled import Record, inner, record
from talkwire_nodes.codec.lane_ops import (
    absolute,
    ancestors,
    extend_paths,
    floor,
    if_less,
    interleave,
    lane,
    permute,
)
from talkwire_nodes.codec.standard.model import HISTORY, MAX_ORDER, PITCH_TAPS
from talkwire_nodes.jit.lanes import fma, load, maximum, minimum, splat, spread, store

TRELLIS = record(
    errors=("f4", (MAX_ORDER, 8)),
    echoes=("f4", (MAX_SAMPLES, 8)),
    pulses=("f4", (MAX_SAMPLES, 8)),
    sources=("f4", (MAX_SAMPLES, 8)),
    residual=("f4", HISTORY + MAX_SAMPLES),
    ringing=("f4", HISTORY + MAX_SAMPLES),
    prices=("f4", MAX_SAMPLES),
    weighting=("f4", MAX_ORDER),
)
"""From `HISTORY` on, `residual` is what the predictors would leave if this packet had no error, and
`ringing` is the weighted error due to earlier packets. `prices` is the cost of a pulse for each step."""

_STATES = np.arange(8)
_ODD = (_STATES >> 1 & 1).astype(np.float32)
_FLIP = ((_STATES ^ _STATES >> 2) & 1).astype(np.float32)
_SOURCES = (_STATES >> 1).astype(np.float32)
_START = np.where(_STATES, 1e30, 0).astype(np.float32)
_TRACED = 29
"""How far back a path's register reaches. Paths have all but always merged by then."""
_LARGEST = 30000


@inner
def search(
    work: Record, filters: Record, samples: int, step: float, zero_price: float, packet: Record
) -> float:
    """Set `packet.pulses` to the path of least weighted error and price, and return that error's energy."""
    zero, half, one, per_step = splat(0), splat(0.5), splat(1), splat(1 / step)
    odd, errors = load(_ODD, 0), work.errors
    for k in range(MAX_ORDER):
        store(errors, 8 * k, zero)
    costs = load(_START, 0)
    paths = carried = weighed = energy = zero
    miss1 = miss2 = miss3 = miss4 = zero  # the last four errors, as the short-term predictor leaves them
    delay = filters.lag - PITCH_TAPS // 2
    traced = min(delay - 1, _TRACED)
    for n in range(samples):
        residual = spread(work.residual, HISTORY + n) * per_step
        if n > traced and delay < samples:
            at = 8 * (n - 1 - traced)
            store(work.echoes, at, permute(load(work.echoes, at), ancestors(paths, traced)))
        if n >= delay:
            residual += load(work.echoes, 8 * (n - delay))
        target = fma(spread(work.ringing, HISTORY + n), per_step, residual) + (carried - weighed)

        # Each state's two nearest pulses, ordered by the bit that they shift in.
        size = minimum(absolute(target), splat(_LARGEST))
        index = floor((size + odd) * half)
        above = index + index + splat(2) - odd
        below = maximum(above - splat(2), zero)
        halved = (index + load(_FLIP, 0)) * half
        first = if_less(floor(halved), halved, above, below)
        second = above + below - first
        price, nought = spread(work.prices, n), odd * splat(zero_price)
        cost0 = fma(size - first, size - first, costs + if_less(first, half, nought, price * first))
        cost1 = fma(size - second, size - second, costs + if_less(second, half, nought, price * second))
        sign = if_less(target, zero, zero - one, one)
        low_cost, high_cost = interleave(cost0, cost1)
        low_pulse, high_pulse = interleave(first * sign, second * sign)
        sources = if_less(high_cost, low_cost, load(_SOURCES, 0) + splat(4), load(_SOURCES, 0))
        pulse = if_less(high_cost, low_cost, high_pulse, low_pulse)
        costs = minimum(high_cost, low_cost)
        store(work.pulses, 8 * n, pulse)
        store(work.sources, 8 * n, sources)

        # Each survivor inherits its source's errors. Sums over them do not wait for the choice.
        miss = permute(residual, sources) - pulse
        error = permute(residual + carried, sources) - pulse
        weighted = permute(target, sources) - pulse
        energy = fma(weighted, weighted, permute(energy, sources))
        carried = weighed = zero
        for k in range(MAX_ORDER - 1, 0, -1):
            older = load(errors, 8 * (k - 1))
            carried = fma(spread(filters.lpc, k), older, carried)
            weighed = fma(spread(work.weighting, k), older, weighed)
            store(errors, 8 * k, permute(older, sources))
        store(errors, 0, error)
        carried = fma(spread(filters.lpc, 0), error, permute(carried, sources))
        weighed = fma(spread(work.weighting, 0), error, permute(weighed, sources))
        if delay < samples:
            echo = fma(spread(filters.taps, 0), miss4, spread(filters.taps, 1) * miss3)
            echo = fma(spread(filters.taps, 2), miss2, fma(spread(filters.taps, 3), miss1, echo))
            store(work.echoes, 8 * n, fma(spread(filters.taps, 4), miss, permute(echo, sources)))
            miss4, miss3 = permute(miss3, sources), permute(miss2, sources)
            miss2, miss1 = permute(miss1, sources), miss
            paths = extend_paths(permute(paths, sources))

    state = 0
    for other in range(1, 8):
        if lane(costs, other) < lane(costs, state):
            state = other
    distortion = lane(energy, state) * step * step
    for n in range(samples - 1, -1, -1):
        packet.pulses[n] = work.pulses[n, state]
        state = int(work.sources[n, state])
    return distortion
