"""Conversations made from the corpus's enrolment audio, on which the tracker's settings are chosen.

    python -m train.tracker [ENCODER]

prints the conversation benchmark's figures for them: of `standard`, or given an encoder, of `committee`.
"""

import sys
from collections.abc import Iterator

import numpy as np

from bench import speaker_trials
from bench.conversations import Conversation, assess, figures, listen
from bench.report import table
from talkwire.frames import Floats
from talkwire_nodes.speaker.model import RATE, Model, Voices, model_class
from train import augment
from train.committee_speech import recorded

_ENROLLED_S, _TURNS = 14, 14


def conversations(count: int = 40) -> Iterator[tuple[Voices, Conversation, Floats]]:
    """Four enrolled speakers and a stranger, as recorded, and then as heard.

    Most are heard through another microphone, and some in noise or a room.
    """
    corpora = [
        list(map(np.concatenate, speaker_trials.voices(name).values())) for name in ("readers", "crowd")
    ]
    for seed in range(count):
        rng, voices = np.random.default_rng(seed), corpora[seed % 2]
        cast = [voices[i] for i in rng.choice(len(voices), 5, replace=False)]
        rests = (samples[_ENROLLED_S * RATE :] for samples in cast)
        spoken = [np.column_stack((rest, recorded(rng, rest, rng.choice((0, 1, 1, 2))))) for rest in rests]
        pieces = []
        for speaker in np.cumsum(rng.integers(1, len(cast), _TURNS)) % len(cast):
            turn = augment.excerpt(rng, spoken[speaker], int(rng.uniform(2, 6) * RATE))
            pieces.append((rng.choice((0, 0.5)), turn, str(speaker) if speaker < 4 else None))
        clean, heard = (
            Conversation.join([(pause, turn[:, i], who) for pause, turn, who in pieces]) for i in (0, 1)
        )
        yield {str(i): [cast[i][: _ENROLLED_S * RATE]] for i in range(4)}, clean, heard.samples


def enrol(voices: Voices, encoder: str | None) -> Model:
    kind, options = (
        model_class("committee" if encoder else "standard"),
        {"encoder": encoder} if encoder else {},
    )
    return kind.train(voices, lambda done, total: None, None, **options)


def main(encoder: str | None = None) -> None:
    outcomes = [
        list(assess(conversation, list(listen(enrol(voices, encoder), samples))))
        for voices, conversation, samples in conversations()
    ]
    print(table(("", "enrolment audio"), figures(outcomes).items()))


if __name__ == "__main__":
    main(*sys.argv[1:2])
