"""Conversations among the held-back calibration speakers, on which the tracker's settings are chosen.

    python -m train.speaker.tracker CLONES WORK

prints the conversation benchmark's figures for them.
"""

from collections.abc import Iterator

import numpy as np

from bench.conversations import Conversation, assess, figures, listen
from bench.report import table
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.model import Voices
from talkwire_nodes.speaker.standard import StandardModel
from train import augment, recipe
from train.corpus import Archive
from train.speaker import speakers

_ENROLLED, _TURNS, _ENROLLED_S = 4, 14, 28


def conversations(audio: Archive, count: int = 30) -> Iterator[tuple[Voices, Conversation]]:
    """Four readers who are enrolled from another chapter, and a stranger."""
    readers = [
        own
        for (corpus, _), own in speakers.held_back(audio, "calibration").items()
        if corpus == "librispeech"
    ]
    for seed in range(count):
        rng = np.random.default_rng(seed)
        cast = [readers[i] for i in rng.choice(len(readers), _ENROLLED + 1, replace=False)]
        later = [
            np.concatenate(list(map(audio.samples, own[rng.integers(1, len(own))][:12]))) for own in cast
        ]
        pieces = []
        for who in np.cumsum(rng.integers(1, len(cast), _TURNS)) % len(cast):
            turn = augment.excerpt(rng, later[who], int(rng.uniform(2, 6) * RATE))
            pieces.append((rng.choice((0, 0.5)), turn, str(who) if who < _ENROLLED else None))
        enrolments = (
            list(map(audio.samples, speakers.first(own[0], _ENROLLED_S))) for own in cast[:_ENROLLED]
        )
        yield {str(who): clips for who, clips in enumerate(enrolments)}, Conversation.join(pieces)


def main() -> None:
    outcomes = []
    for voices, conversation in conversations(recipe.begin(recipe.parser(__doc__).parse_args())):
        model = StandardModel.train(voices, lambda done, total: None)
        outcomes.append(list(assess(conversation, list(listen(model, conversation.samples)))))
    print(table(("", "held-back readers"), figures(outcomes).items()))


if __name__ == "__main__":
    main()
