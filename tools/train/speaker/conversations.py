"""Conversations that are put together from the held-back calibration speakers."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from bench.speaker.conversations import Conversation
from talkwire.frames import Floats
from talkwire_nodes.dsp import RATE
from train import augment
from train.corpus import Archive
from train.speaker import speakers

ENROLLED, _ENROLLED_S = 4, 28
_TURNS = 16
_SESSION_S = 120


def readers(audio: Archive) -> dict[str, list[Floats]]:
    """The enrolment clips of each reader, from a chapter that `households` does not use."""
    return {
        name: list(map(audio.samples, speakers.first(own[0], _ENROLLED_S)))
        for name, own in _people(audio, "librispeech").items()
    }


def households(audio: Archive, count: int) -> Iterator[tuple[list[str], Conversation]]:
    """Four readers to enrol, who talk with a stranger in turns of 2 to 6 s.

    One in four is heard in a room. In one in three, two of the enrolled are away and three strangers talk.
    """
    people = _people(audio, "librispeech")
    for seed in range(count):
        rng = np.random.default_rng(seed)
        cast = rng.choice(list(people), ENROLLED + 1, replace=False).tolist()
        speech = {name: _joined(audio, people[name][rng.integers(1, len(people[name]))]) for name in cast}
        order = [cast[i] for i in np.cumsum(rng.integers(1, len(cast), _TURNS)) % len(cast)]
        made = _talk(rng, speech, order, rng.uniform(2, 6, _TURNS), rng.choice((0, 0.5), _TURNS))
        away = rng.choice(sorted(set(people) - set(cast)), 2 * (seed % 3 == 1), replace=False).tolist()
        yield [*away, *cast][:ENROLLED], _in_a_room(rng, audio, made) if seed % 4 == 3 else made


def meetings(audio: Archive, count: int) -> Iterator[Conversation]:
    """One to six people of one corpus, with unequal shares and turns of 1 to 10 s, heard in one room."""
    corpora = [_people(audio, corpus) for corpus in ("librispeech", "commonvoice", "speechocean")]
    for seed in range(count):
        rng = np.random.default_rng((1, seed))
        people = corpora[(0, 1, 0, 1, 2)[seed % 5]]
        cast = rng.choice(list(people), 1 + seed % 6, replace=False).tolist()
        speech = {name: _joined(audio, people[name][0]) for name in cast}
        turns = rng.integers(6, _TURNS)
        order = rng.choice(cast, turns, p=rng.dirichlet(np.full(len(cast), 3))).tolist()
        made = _talk(rng, speech, order, 10 ** rng.random(turns), rng.choice((0, 0.2, 0.5, 1), turns))
        made = _in_a_room(rng, audio, made) if rng.random() < 0.7 else made
        yield made._replace(samples=augment.telephone(rng, made.samples)) if seed % 7 == 0 else made


def _people(audio: Archive, corpus: str) -> dict[str, speakers.Sessions]:
    everyone = speakers.held_back(audio, "calibration")
    return {name: own for (theirs, name), own in everyone.items() if theirs == corpus}


def _joined(audio: Archive, session: np.ndarray) -> Floats:
    """Without long silences, which would leave a short turn empty."""
    samples = np.concatenate(list(map(audio.samples, speakers.first(session, _SESSION_S))))
    pieces = samples[: len(samples) // 1600 * 1600].reshape(-1, 1600)
    loud = pieces.std(1) > 0.05 * np.percentile(pieces.std(1), 95)
    return pieces[np.convolve(loud, np.ones(5), "same") > 0].ravel()


def _talk(
    rng: Generator,
    speech: dict[str, Floats],
    order: Sequence[str],
    seconds: NDArray[np.floating],
    pauses_s: NDArray[np.floating],
) -> Conversation:
    """Nobody says anything twice, and one who has run out of speech says no more."""
    left = {name: np.roll(own, rng.integers(len(own))) for name, own in speech.items()}
    pieces = []
    for name, length_s, pause_s in zip(order, seconds, pauses_s, strict=True):
        turn, left[name] = np.split(left[name], [int(length_s * RATE)])
        if len(turn) >= RATE:
            pieces.append((float(pause_s), turn, name))
    return Conversation.join(pieces)


def _in_a_room(rng: Generator, audio: Archive, conversation: Conversation) -> Conversation:
    """All share the microphone and the noise. Each has a place, and sounds a little different each turn."""
    rt60_s, samples = rng.uniform(0.2, 0.7), conversation.samples.copy()
    names = dict.fromkeys(turn.speaker for turn in conversation.turns)
    places = {name: augment.room_response(rng, rt60_s, rng.uniform(-4, 10)) for name in names}
    for start, end, name, _ in conversation.turns:
        turn = augment.microphone(rng, augment.convolve(samples[start:end], places[name]), 2)
        samples[start:end] = turn * (0.05 * 10 ** rng.uniform(-0.3, 0.3) / augment.rms(turn))
    heard = augment.microphone(rng, augment.add_noise(rng, samples, rng.uniform(12, 30)))
    return conversation._replace(samples=heard.astype(np.float32))
