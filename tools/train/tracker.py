"""Conversations made from background/, on which the tracker's windows and margins are chosen.

    python -m train.tracker [ENCODER]

prints the conversation benchmark's figures for them: of `standard`, or given an encoder, of `committee`.
"""

import sys
from collections.abc import Iterator

import numpy as np

from bench.conversations import Conversation, assess, figures, listen
from bench.report import table
from talkwire_nodes.speaker.committee import CommitteeModel
from talkwire_nodes.speaker.model import RATE, Model, Voices
from train import augment
from train.committee_speech import recorded
from train.standard import HELD_OUT, held_out_model

_ENROLLED_S, _SPOKEN_S, _TURNS = 7, 4.9, 14


def conversations(count: int = 30) -> Iterator[tuple[Voices, Conversation]]:
    """Four enrolled speakers and a stranger, half of them through another microphone than at enrolment."""
    voices = [np.concatenate(clips) for clips in list(augment.background().values())[HELD_OUT]]
    voices = [samples for samples in voices if len(samples) >= (_ENROLLED_S + _SPOKEN_S) * RATE]
    for seed in range(count):
        rng = np.random.default_rng(seed)
        cast = [voices[i] for i in rng.choice(len(voices), 5, replace=False)]
        spoken = [recorded(rng, samples[_ENROLLED_S * RATE :], int(rng.random() < 0.5)) for samples in cast]
        pieces = []
        for speaker in np.cumsum(rng.integers(1, len(cast), _TURNS)) % len(cast):
            turn = augment.excerpt(rng, spoken[speaker], int(rng.uniform(2, _SPOKEN_S) * RATE))
            pieces.append((rng.choice((0, 0.5)), turn, str(speaker) if speaker < 4 else None))
        yield {str(i): [cast[i][: _ENROLLED_S * RATE]] for i in range(4)}, Conversation.join(pieces)


def enrol(voices: Voices, encoder: str | None) -> Model:
    """With a standard model that has never heard these speakers. The committee's discriminant has."""
    standard = held_out_model().train(voices, lambda done, total: None)
    if encoder is None:
        return standard
    committee = CommitteeModel.train(voices, lambda done, total: None, None, encoder=encoder)
    committee.standard = standard
    return committee


def main(encoder: str | None = None) -> None:
    outcomes = [
        list(assess(conversation, list(listen(enrol(voices, encoder), conversation.samples))))
        for voices, conversation in conversations()
    ]
    print(table(("", "background"), figures(outcomes).items()))


if __name__ == "__main__":
    main(*sys.argv[1:2])
