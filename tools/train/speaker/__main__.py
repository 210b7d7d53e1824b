"""Makes the standard profile's parameters, in stages that a later run resumes."""

import pickle
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from talkwire_nodes.speaker import standard
from talkwire_nodes.speaker.standard.features import VOICEPRINT
from train import recipe
from train.corpus import Archive
from train.speaker import calibration, clusters, cohort, export, heads, speakers, training
from train.speaker.excerpts import SPEEDS, Excerpts
from train.speaker.network import Network

LABELLED_ROUNDS = 18
_BATCHES, _BATCH, _HOPS = 60, 96, 100  # the sample that sets the voiceprint's axes and the channels' ranges


def first_network(audio: Archive, speech: Archive, path: Path) -> None:
    labelled = speakers.labelled(speech)
    centres = 0.05 * torch.randn(len(labelled) * len(SPEEDS), VOICEPRINT)
    classifier = training.Classifier(Network(), centres)
    excerpts = Excerpts(np.random.default_rng(0), audio, speech, labelled)
    training.train(classifier, excerpts, range(LABELLED_ROUNDS), path.with_suffix(".checkpoint"))
    torch.save(classifier.state_dict(), path)


def clustered(audio: Archive, speech: Archive, first: Path, path: Path) -> None:
    everyone = clusters.with_unlabelled(training.load(first).network, audio, speech)
    hours = speakers.seconds(speech.clips[np.concatenate(everyone)]) / 3600
    print(f"{len(everyone)} speakers, {hours:.1f} hours")
    path.write_bytes(pickle.dumps(everyone))


def second_network(excerpts: Excerpts, first: Path, path: Path) -> None:
    classifier = training.load(first)
    classifier.add_classes(excerpts)
    training.train(
        classifier, excerpts, range(LABELLED_ROUNDS, training.ROUNDS), path.with_suffix(".checkpoint")
    )
    torch.save(classifier.state_dict(), path)


def quantise(trained: Path, speech: Archive, excerpts: Excerpts, path: Path) -> None:
    """All parameters but the cohort and the calibration."""
    network, excerpts.rng = training.load(trained).network.eval(), np.random.default_rng(0)
    levels = torch.cat([torch.from_numpy(excerpts.draw(_BATCH, _HOPS)[0]) for _ in range(_BATCHES)])
    matrices = heads.voiceprint(network, levels), heads.session(network, speech)
    parameters = export.parameters(network, matrices, levels[:: _BATCHES // 3])
    np.savez(path, allow_pickle=False, **parameters, **calibration.none())


def _as_shipped(parameters: Path) -> AbstractContextManager[object]:
    standard.StandardModel.parameters.cache_clear()
    return mock.patch.object(standard, "PARAMETERS", parameters)


def main() -> None:
    options = recipe.parser(__doc__).parse_args()
    audio, work = recipe.begin(options), options.work
    speech = Archive(recipe.stage(work / "speech.npy", lambda path: speakers.trim(audio, path)))
    first = recipe.stage(work / "first-network.pt", partial(first_network, audio, speech))
    everyone = recipe.stage(work / "speakers.pickle", partial(clustered, audio, speech, first))
    excerpts = Excerpts(np.random.default_rng(0), audio, speech, pickle.loads(everyone.read_bytes()))
    trained = recipe.stage(work / "network.pt", partial(second_network, excerpts, first))
    quantised = recipe.stage(work / "quantised.npz", partial(quantise, trained, speech, excerpts))
    with _as_shipped(quantised):
        uncalibrated = recipe.stage(work / "uncalibrated.npz", partial(cohort.add, speech))
    with _as_shipped(uncalibrated):
        heard = recipe.stage(work / "trials.pickle", partial(calibration.hear, audio))
        chosen = calibration.fit(pickle.loads(heard.read_bytes()))
    np.savez_compressed(str(standard.PARAMETERS), allow_pickle=False, **dict(np.load(uncalibrated)) | chosen)


if __name__ == "__main__":
    main()
