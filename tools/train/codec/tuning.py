"""Searches the encoder's free choices on `background/`: `python -m train.codec.tuning RATE TUNE TRIALS`.

It is an evolution strategy. Each trial codes one clip with a random change to every choice, and again with
the opposite change, and moves the choices towards the better. It starts from, and rewrites, choices.json.
"""

import json
import sys

import numpy as np
from pesq import NoUtterancesError

from bench.codec.measures import perceived, segsnr
from talkwire.frames import Floats
from talkwire_nodes.codec.coding import RATES
from talkwire_nodes.codec.compiled import Array
from talkwire_nodes.codec.standard.model import models
from talkwire_nodes.codec.standard.tuning import CHOICES, FILE, Choices
from train.codec.speech import clips
from train.codec.trace import encoder_with

# For each choice: the size of a trial's change, and the bounds.
_ANY_TUNE = {
    "early_weight": (0.1, 0, 1),
    "late_weight": (0.2, 0.05, 1.5),
    "signal_share": (0.07, -0.5, 1),
    "loud_slope": (0.06, 0, 1.1),
    "quiet_slope": (0.06, 0, 1.1),
    "level_fall": (0.25, 0.1, 4),
    "level_rate": (0.001, 0.001, 0.02),
    "step_offset": (0.15, -2, 4),
    "reserve": (4, 5, 40),
    "thrift": (0.15, 0.4, 3),
    "trim_rate": (0.0015, 0.002, 0.03),
    "recovery_patience": (0.025, 0.01, 0.3),
    "past_weight": (0.15, 0, 1.5),
    "assumed_noise": (0.08, 0.05, 2),
    "lsf_worth": (2.5, 1, 25),
    "lag_neighbours": (0.2, 0, 1.5),
    "pitch_whitening": (0.02, 0.8, 1),
    "pitch_bits": (2, 2, 20),
    "pulse_price": (0.1, 0, 2),
    "price_rate": (0.04, 0, 0.6),
    "price_floor": (0.12, 0.05, 2),
    "zero_price": (0.08, -0.3, 1),
}
_SHAPING = {
    "shaping": (0.06, 0, 1),
    "shaping_detail": (0.025, 0.6, 1.02),
    "shaping_slope": (0.12, 0, 1.5),
    "loud_shaping": (0.04, -0.15, 0.2),
    **{f"tilt{k}": (0.08, -1.5, 1.5) for k in range(1, 7)},
}
_BITRATES = {8000: (16, 16, 16, 13, 16, 22), 16000: (32, 32, 24)}
_WHOLE_SNR_SHARE = 0.25
_PESQ_PER_DB = 0.004
"""A little credit for SNR keeps the search from piling noise where PESQ does not listen."""


def score(model: Array, choices: Choices, tune: str, clip: Floats, bitrate: float) -> float:
    encoder = encoder_with(model, choices, bitrate)
    encoder.process(clip)
    snr = segsnr(clip, encoder.reconstruction)
    if tune == "snr":
        return snr + _WHOLE_SNR_SHARE * 10 * np.log10(clip.var() / (clip - encoder.reconstruction).var())
    return perceived(clip, encoder.reconstruction, encoder.coding.rate) + _PESQ_PER_DB * snr


def search(rate: int, tune: str, trials: int) -> Choices:
    ranges = _ANY_TUNE | (_SHAPING if tune == "perceived" else {})
    sizes, least, most = np.array(list(ranges.values())).T
    model, first, rng = models()[RATES.index(rate)], CHOICES[rate, tune], np.random.default_rng(trials)
    speech = [clip for clip in clips(rate) if len(clip) >= 4 * rate]
    values, spread = np.array([getattr(first, name) for name in ranges], float), 0.0
    path: list[Array] = []

    def choices(values: Array) -> Choices:
        return first._replace(**dict(zip(ranges, values.clip(least, most).round(4).tolist(), strict=True)))

    for trial in range(trials):
        clip, signs = speech[trial % len(speech)], rng.choice((-1, 1), len(values))
        bitrate = rng.choice(_BITRATES[rate]) * (1.4 if tune == "snr" else 1)
        try:
            up, down = (
                score(model, choices(values + way * signs * sizes), tune, clip, bitrate) for way in (1, -1)
            )
        except NoUtterancesError:
            continue
        spread += (abs(up - down) - spread) / min(len(path) + 1, 50)
        pace = 0.12 * (1.15 - trial / trials)
        values = (values + pace * np.clip((up - down) / spread, -3, 3) * signs * sizes).clip(least, most)
        path.append(values)
    return choices(np.mean(path[len(path) * 2 // 3 :], axis=0))


if __name__ == "__main__":
    rate, tune, trials = sys.argv[1:]
    found = search(int(rate), tune, int(trials))._asdict()
    everything = json.loads(FILE.read_text())
    everything[rate][tune] = found
    FILE.write_text(json.dumps(everything, indent=1) + "\n")
