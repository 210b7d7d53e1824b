"""The committee that predicts the size of the next pulse, from those before it in the same packet.

Its members are running means of recent pulses and of their deltas, the pulses one pitch period ago, and an
RBF network fed with the first five of those. Votes are in octaves from the packet's declared scale. The
weights begin each packet at their trained values, and follow the error of every prediction.
"""

import numpy as np

from talkwire_nodes.codec.compiled import Record, inlined
from talkwire_nodes.codec.lane_ops import if_less, lane, octaves
from talkwire_nodes.codec.standard.model import RBF_INPUTS
from talkwire_nodes.lanes import Lanes, load, maximum, splat, total

MEMBERS = ("sample", "samples", "delta", "deltas", "fast mean", "slow mean", "pitch echo", "bias")
_INPUTS = np.array((0, 0, 1, 1, 0, 0, 2, 3), np.float32)
"""What each member averages: the pulse's size, its delta's size, the echo, or a constant."""


@inlined
def hear(model: Record, means: Lanes, size: float, delta: float, echo: float, declared: float) -> Lanes:
    """The running means after one more pulse."""
    inputs = load(_INPUTS, 0)
    heard = if_less(inputs, splat(3), splat(echo), splat(declared + declared))
    heard = if_less(inputs, splat(1), splat(size), if_less(inputs, splat(2), splat(delta), heard))
    return means + load(model.member_rates, 0) * (heard - means)


@inlined
def vote(model: Record, means: Lanes, declared: float) -> tuple[Lanes, Lanes]:
    """The members' votes, and the activations `max(1 - distance ** 2, 0) ** 2` of the RBF's neurons."""
    floors = load(model.member_floors, 0)
    floors += splat(0.125) * splat(declared) * if_less(splat(0), floors, splat(1), splat(0))
    votes = octaves(means + floors) - octaves(splat(declared) + floors)
    nearness = splat(1)
    for i in range(RBF_INPUTS):
        offset = splat(lane(votes, i)) * load(model.rbf_gains, 8 * i) - load(model.rbf_centres, 8 * i)
        nearness -= offset * offset
    nearness = maximum(nearness, splat(0))
    return votes, nearness * nearness


@inlined
def verdict(votes: Lanes, weights: Lanes, activations: Lanes, rbf_weights: Lanes) -> float:
    return total(votes * weights + activations * rbf_weights)
