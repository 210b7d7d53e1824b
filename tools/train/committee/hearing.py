"""What `standard` and the known encoder make of the held-back households."""

import hashlib
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from talkwire.frames import Floats
from talkwire_nodes.speaker.committee import CommitteeModel, enrolment
from talkwire_nodes.speaker.committee.encoder import SpeakerEncoder
from talkwire_nodes.speaker.model import OPINION_FRAMES, quiet
from talkwire_nodes.speaker.runs import speech_runs
from talkwire_nodes.speaker.standard import StandardModel
from talkwire_nodes.speaker.standard.features import HOP
from train.corpus import Archive
from train.speaker import calibration, households

_EVERY = 2  # of the trials, as the encoder is slow


class Household(NamedTuple):
    standard: calibration.Heard
    cosines: Floats
    """[windows, people]"""
    separations: Floats
    """Of each person, where they have their own microphone."""


@contextmanager
def remembering(encoder: SpeakerEncoder, path: Path) -> Iterator[enrolment.Embed]:
    """The encoder, with its embeddings kept in a file by the hash of the audio."""
    known: dict[bytes, Floats] = pickle.loads(path.read_bytes()) if path.exists() else {}

    def embed(samples: Floats) -> Floats:
        if (key := hashlib.sha1(samples.tobytes()).digest()) not in known:
            known[key] = encoder(samples)
        return known[key]

    try:
        yield embed
    finally:
        path.write_bytes(pickle.dumps(known))


def hear(embed: enrolment.Embed, audio: Archive, path: Path) -> None:
    people, heard = households.people(audio), {}
    for channel in households.CHANNELS:
        clips, trials = households.household(audio, people, channel)
        model = StandardModel.train({str(i): [clip] for i, clip in enumerate(clips)}, quiet)
        means, separations, windows, embeddings = [], [], [], []
        for clip in clips:
            pieces = enrolment.pieces([clip])
            means.append((own := np.stack([embed(piece) for piece in pieces])).mean(0))
            if channel == "own":
                separations.append(enrolment.separation(embed, pieces, own))
        for speaker, condition, seconds, samples in trials[::_EVERY]:
            for rows, _, _ in speech_runs(CommitteeModel, [samples]):
                if len(rows) >= OPINION_FRAMES:
                    windows.append((model.summarise(rows[:, :-HOP]), len(rows), speaker, condition, seconds))
                    embeddings.append(embed(rows[:, -HOP:].ravel()))
        corpora = np.array([person.corpus for person in people])
        standard = calibration.Heard(corpora, model.arrays(), *map(np.array, zip(*windows, strict=True)))
        heard[channel] = Household(standard, np.inner(embeddings, means), np.array(separations))
        print(f"heard {len(windows)} windows in the {channel} channel", flush=True)
    path.write_bytes(pickle.dumps(heard))
