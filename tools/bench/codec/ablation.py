"""What each member of the standard codec's committee earns, in bits."""

import numpy as np

from bench.codec.measures import evaluation_clips
from bench.report import table
from talkwire_nodes.codec.compiled import Array
from talkwire_nodes.codec.standard.model import NOISE, models
from talkwire_nodes.codec.standard.tuning import CHOICES
from train.codec.committee import EVERYONE, fit_weights, pulse_bits
from train.codec.speech import clips
from train.codec.trace import trace

_NAMES = {
    "sample": "the last pulse's size",
    "samples": "the mean of a few sizes",
    "delta": "the last delta's size",
    "deltas": "the mean of a few deltas' sizes",
    "fast mean": "the fast mean",
    "slow mean": "the slow mean",
    "pitch echo": "the pulses one pitch period ago",
    "bias": "the bias",
    "rbf": "the RBF",
    "adaptation": "adaptation of the weights",
}


def _correction_bits(training: Array, test: Array, neurons: int) -> float:
    """Bits a packet saved by predicting a pulse itself from four and their deltas: linearly, plus an RBF."""

    def examples(packets: Array) -> tuple[Array, Array]:
        pulses = packets["pulses"][packets["kind"] != NOISE, :80][:4000]
        pulses = pulses / (pulses.std(1, keepdims=True) + 0.1)
        spans = np.lib.stride_tricks.sliding_window_view(pulses, 6, axis=1).reshape(-1, 6)
        return np.hstack((spans[:, 1:5], np.diff(spans[:, :5]))), spans[:, 5]

    def design(inputs: Array) -> Array:
        distances = (inputs**2).sum(1, keepdims=True) - 2 * inputs @ centres.T + (centres**2).sum(1)
        return np.hstack((inputs[:, :4], np.exp(-distances / 16)))

    rng = np.random.default_rng(0)
    (inputs, targets), (test_inputs, test_targets) = (
        examples(rng.permutation(training)),
        examples(rng.permutation(test)),
    )
    centres = rng.choice(inputs, neurons)
    weights = np.linalg.lstsq(design(inputs), targets)[0]
    return 40 * np.log2(
        np.mean(test_targets**2) / np.mean((test_targets - design(test_inputs) @ weights) ** 2)
    )


def ablation() -> str:
    shipped, choices = models()[0], CHOICES[8000, "perceived"]
    training, test = (
        np.ascontiguousarray(trace(shipped, [(clip, choices, 16) for clip in speech])["packet"])
        for speech in (clips(8000)[:60], evaluation_clips(8000))
    )

    def bits(members: set[str]) -> float:
        model = np.array(shipped)
        fit_weights(model, training, members)
        return pulse_bits(model, test, training)

    everyone = set(EVERYONE)
    whole = bits(everyone)
    changes = {f"without {_NAMES[name]}": bits(everyone - {name}) - whole for name in EVERYONE}
    changes["without either delta"] = bits(everyone - {"delta", "deltas"}) - whole
    changes["with no committee: one scale for the packet"] = bits(set()) - whole
    linear, both = (_correction_bits(training, test, neurons) for neurons in (0, 32))
    changes["estimate: with a linear correction of the prediction"] = -linear
    changes["estimate: with an RBF correction, on top of that"] = linear - both
    rows = [(name, f"{change:+.2f}") for name, change in changes.items()]
    return table(("the committee", "change in bits a packet, of 160"), rows)
