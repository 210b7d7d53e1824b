"""Makes the standard profile's parameters from background/ and noise/train: `python -m train.standard`."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from talkwire_nodes.speaker import standard
from talkwire_nodes.speaker.codebooks import Codebooks
from talkwire_nodes.speaker.gvq import lbg
from train import augment


def main() -> None:
    rng = np.random.default_rng(0)
    voices = [np.concatenate(clips) for clips in augment.background().values()]
    frames = np.concatenate([standard.speech_vectors([voice]) for voice in voices[::2]])
    scale = 1 / frames.std(0)
    background = lbg(frames * scale, standard.CODES)
    enrolled = [standard.speech_vectors([voice[:-32000]]) * scale for voice in voices[1::2]]
    books = Codebooks([background, *(standard.adapt(background, frames) for frames in enrolled)])
    scores = []
    for voice in voices[1::2]:
        test = standard.speech_vectors([augment.microphone(rng, voice[-32000:])])
        distortions = books.distortions(test * scale).sum(0)
        scores.append((distortions[0] - distortions[1:]) / (len(test) + 40))
    fit = LogisticRegression(class_weight="balanced").fit(
        np.reshape(scores, (-1, 1)), np.eye(len(scores)).ravel()
    )
    calibration = np.array((fit.coef_[0, 0], fit.intercept_[0]), np.float32)
    np.savez(str(standard.PARAMETERS), scale=scale, background=background, calibration=calibration)


if __name__ == "__main__":
    main()
