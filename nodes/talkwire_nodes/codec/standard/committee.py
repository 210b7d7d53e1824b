"""The committee that predicts the size of the next pulse, from those before it in the same packet.

Its members are running means of recent pulses and of their deltas, the pulses one pitch period ago, and an
RBF network fed with the first five of those. Votes are in octaves from the packet's declared scale. The
weights begin each packet at their trained values, and follow the error of every prediction.
"""

import numpy as np

from talkwire_nodes.codec.compiled import Record, inlined
from talkwire_nodes.codec.lane_ops import if_less, lane, octaves
from talkwire_nodes.jit.lanes import Lanes, load, maximum, splat, total

MEMBERS = ("sample", "samples", "delta", "deltas", "fast mean", "slow mean", "pitch echo", "bias")
_INPUTS = np.array((0, 0, 1, 1, 0, 0, 2, 3), np.float32)
"""What each member averages: the pulse's size, its delta's size, the echo, or a constant."""


@inlined
def convene(model: Record, declared: float) -> tuple[Lanes, Lanes, Lanes]:
    """For a packet: floors, added to all that members hear; their first means; and those in octaves."""
    floors = load(model.member_floors, 0) + splat(0.125) * splat(declared)
    means = splat(declared) + floors
    return floors, means, octaves(means)


@inlined
def hear(
    model: Record, means: Lanes, floors: Lanes, size: float, delta: float, echo: float, declared: float
) -> Lanes:
    """The running means after one more pulse."""
    inputs = load(_INPUTS, 0)
    heard = if_less(inputs, splat(3), splat(echo), splat(declared + declared))
    heard = if_less(inputs, splat(1), splat(size), if_less(inputs, splat(2), splat(delta), heard))
    rates = load(model.member_rates, 0)
    return (means * (splat(1) - rates) + floors * rates) + heard * rates


@inlined
def _offset(model: Record, votes: Lanes, i: int) -> Lanes:
    offset = splat(lane(votes, i)) * load(model.rbf_gains, 8 * i) - load(model.rbf_centres, 8 * i)
    return offset * offset


@inlined
def activate(model: Record, votes: Lanes) -> Lanes:
    """The RBF's eight neurons, each `max(1 - distance ** 2, 0) ** 2` over the first five votes."""
    samples = _offset(model, votes, 0) + _offset(model, votes, 1)
    deltas = _offset(model, votes, 2) + _offset(model, votes, 3)
    nearness = maximum((splat(1) - _offset(model, votes, 4)) - (samples + deltas), splat(0))
    return nearness * nearness


@inlined
def verdict(votes: Lanes, weights: Lanes, activations: Lanes, rbf_weights: Lanes) -> float:
    return total(votes * weights + activations * rbf_weights)
