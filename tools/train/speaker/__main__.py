"""Makes the standard profile's parameters, in stages that a later run resumes."""

import pickle
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from numpy.typing import NDArray

from talkwire.frames import Floats
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker import standard
from talkwire_nodes.speaker.standard.features import VOICEPRINT
from train import recipe
from train.corpus import Archive
from train.speaker import background, calibration, clusters, network, speakers
from train.speaker.excerpts import SPEEDS, Excerpts

LABELLED_ROUNDS = 18


def first_network(audio: Archive, speech: Archive, path: Path) -> None:
    labelled = speakers.labelled(speech)
    centres = 0.05 * torch.randn(len(labelled) * len(SPEEDS), VOICEPRINT)
    classifier = network.Classifier(network.Network(), centres)
    excerpts = Excerpts(np.random.default_rng(0), audio, speech, labelled)
    network.train(classifier, excerpts, range(LABELLED_ROUNDS), path.with_suffix(".checkpoint"))
    torch.save(classifier.state_dict(), path)


def clustered(audio: Archive, speech: Archive, first: Path, path: Path) -> None:
    everyone = clusters.with_unlabelled(network.load(first).network, audio, speech)
    hours = speakers.seconds(speech.clips[np.concatenate(everyone)]) / 3600
    print(f"{len(everyone)} speakers, {hours:.1f} hours")
    path.write_bytes(pickle.dumps(everyone))


def second_network(excerpts: Excerpts, first: Path, path: Path) -> None:
    classifier = network.load(first)
    classifier.add_classes(excerpts)
    network.train(
        classifier, excerpts, range(LABELLED_ROUNDS, network.ROUNDS), path.with_suffix(".checkpoint")
    )
    torch.save(classifier.state_dict(), path)


def fitted(trained: Path, speech: Archive, excerpts: Excerpts, path: Path) -> None:
    """All parameters but the calibration."""
    model, excerpts.rng = network.load(trained).network, np.random.default_rng(0)
    parameters = model.matrices() | background.codebook(excerpts)
    parameters["head"] = parameters["head"] @ background.rotation(model, excerpts)
    labelled = speech.clips[np.concatenate(speakers.labelled(speech))]
    some = excerpts.rng.choice(labelled[labelled["end"] - labelled["begin"] > 10 * RATE], 120, replace=False)
    voices = [speech.samples(clip)[: 25 * RATE] for clip in some]
    parameters["cell_centres"] = background.cell_centres(voices, parameters)
    np.savez_compressed(path, allow_pickle=False, **packed(parameters), **calibration.none())


def packed(parameters: Mapping[str, Floats]) -> dict[str, NDArray[Any]]:
    """As they are stored: the whiteners in 8 bits, with a step for each row, and the rest in 16."""
    stored: dict[str, NDArray[Any]] = {name: values.astype(np.float16) for name, values in parameters.items()}
    steps = np.abs(whiteners := parameters["cell_whiteners"]).max(-1, keepdims=True).astype(np.float32) / 127
    return stored | {
        "cell_whiteners": np.rint(whiteners / steps).astype(np.int8),
        "cell_whiteners_steps": steps,
    }


def main() -> None:
    options = recipe.parser(__doc__).parse_args()
    audio, work = recipe.begin(options), options.work
    speech = Archive(recipe.stage(work / "speech.npy", lambda path: speakers.trim(audio, path)))
    first = recipe.stage(work / "first-network.pt", partial(first_network, audio, speech))
    everyone = recipe.stage(work / "speakers.pickle", partial(clustered, audio, speech, first))
    excerpts = Excerpts(np.random.default_rng(0), audio, speech, pickle.loads(everyone.read_bytes()))
    trained = recipe.stage(work / "network.pt", partial(second_network, excerpts, first))
    uncalibrated = recipe.stage(work / "uncalibrated.npz", partial(fitted, trained, speech, excerpts))
    with mock.patch.object(standard, "PARAMETERS", uncalibrated):
        heard = recipe.stage(work / "trials.pickle", partial(calibration.hear, audio))
        chosen = calibration.fit(pickle.loads(heard.read_bytes()))
    np.savez_compressed(str(standard.PARAMETERS), allow_pickle=False, **dict(np.load(uncalibrated)) | chosen)


if __name__ == "__main__":
    main()
