"""Conversations made from background/, on which the tracker's windows and margins are chosen.

    python -m train.tracker [ENCODER]

prints the conversation benchmark's figures for them: of `standard`, or given an encoder, of `committee`.
"""

import sys
from collections.abc import Iterator

import numpy as np

from bench.conversations import Conversation, assess, figures, listen
from bench.report import table
from talkwire_nodes.speaker.model import RATE, Voices, model_class
from train import augment
from train.committee_speech import recorded

_ENROLLED_S, _SPOKEN_S, _TURNS = 7, 4.9, 14


def conversations(count: int = 30) -> Iterator[tuple[Voices, Conversation]]:
    """Four enrolled speakers and a stranger, half of them through another microphone than at enrolment."""
    voices = [np.concatenate(clips) for clips in augment.background().values()]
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


def main(encoder: str | None = None) -> None:
    kind, options = (
        model_class("committee" if encoder else "standard"),
        {"encoder": encoder} if encoder else {},
    )
    outcomes = []
    for voices, conversation in conversations():
        model = kind.train(voices, lambda done, total: None, None, **options)
        outcomes.append(list(assess(conversation, list(listen(model, conversation.samples)))))
    print(table(("", kind.profile), figures(outcomes).items()))


if __name__ == "__main__":
    main(*sys.argv[1:2])
