"""Who is trained on and who is held back, and the speech of the former without its pauses."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import scipy.ndimage
from numpy.typing import NDArray

from talkwire.frames import Floats, Ints
from talkwire_nodes.dsp import RATE
from talkwire_nodes.dsp.framing import SPEECH
from talkwire_nodes.vad.neural import HOP, NeuralVad
from train.corpus import Archive

Use = Literal["calibration", "test"]
Sessions = list[NDArray[np.void]]
"""A speaker's clips, one array for each recording session, the longest first."""
UNLABELLED = "speech_unlabelled"
# Corpus, least sessions and least seconds in the longest: how many speakers calibrate, and how many test.
_HELD_BACK = {
    ("librispeech", 2, 30): (20, 16),
    ("commonvoice", 2, 14): (28, 24),
    ("commonvoice", 1, 22): (24, 0),
    ("speechocean", 1, 12): (16, 0),
    ("arabic_commands", 1, 30): (10, 0),
}
LEAST_S = 1.5
_MOST_S = 300  # of one speaker, who would be drawn no more often for more


def sessions(audio: Archive, corpus: str) -> dict[str, Sessions]:
    found = defaultdict(list)
    clips = np.sort(audio.of(corpus), order=("speaker", "session", "name"))
    for (speaker, _), session in itertools.groupby(clips, lambda clip: (clip["speaker"], clip["session"])):
        found[str(speaker)].append(np.array(list(session)))
    return {speaker: sorted(own, key=seconds, reverse=True) for speaker, own in found.items()}


def seconds(clips: NDArray[np.void]) -> float:
    return float((clips["end"] - clips["begin"]).sum() / RATE)


def held_back(audio: Archive, use: Use) -> dict[tuple[str, str], Sessions]:
    """By corpus and speaker. They are chosen by a hash of their ids, and no network hears them."""
    chosen, taken = {}, set()
    for (corpus, least_sessions, least_s), (calibrating, testing) in _HELD_BACK.items():
        everyone = sessions(audio, corpus)
        fit = [
            speaker
            for speaker, own in sorted(everyone.items(), key=lambda item: _hash(item[0]))
            if len(own) >= least_sessions and seconds(own[0]) >= least_s and speaker not in taken
        ][: calibrating + testing]
        taken.update(fit)
        for speaker in fit[:calibrating] if use == "calibration" else fit[calibrating:]:
            chosen[corpus, speaker] = everyone[speaker]
    return chosen


def trim(audio: Archive, path: Path) -> None:
    """Writes one clip of speech for each training speaker, and one for each unlabelled clip."""
    left_out = held_back(audio, "calibration").keys() | held_back(audio, "test").keys()
    vad = NeuralVad()

    def everyone() -> Iterator[tuple[Sequence[str], Floats]]:
        for corpus in ("librispeech", "commonvoice", "speech_commands", "arabic_commands", "speechocean"):
            for speaker, own in sessions(audio, corpus).items():
                if (corpus, speaker) not in left_out:
                    clips = np.concatenate([first(session, _MOST_S / len(own)) for session in own])
                    yield (corpus, speaker, "", ""), speech_of(vad, audio, clips)
        for clip in np.sort(audio.of(UNLABELLED), order="name"):
            yield (UNLABELLED, "", "", clip["name"]), speech_of(vad, audio, [clip])

    Archive.write(path, ((labels, samples) for labels, samples in everyone() if len(samples)))


def labelled(speech: Archive) -> list[Ints]:
    """For each training speaker with enough speech, their row of `speech.clips`."""
    clips = speech.clips
    return list(
        np.argwhere((clips["corpus"] != UNLABELLED) & (clips["end"] - clips["begin"] >= LEAST_S * RATE))
    )


def first(clips: NDArray[np.void], wanted_s: float) -> NDArray[np.void]:
    """As many clips as it takes to reach `wanted_s`."""
    return clips[: 1 + np.searchsorted(np.cumsum(clips["end"] - clips["begin"]), wanted_s * RATE)]


def speech_of(vad: NeuralVad, audio: Archive, clips: Iterable[np.void]) -> Floats:
    return np.concatenate([_speech(vad, audio.samples(clip)) for clip in clips])


def _speech(vad: NeuralVad, samples: Floats) -> Floats:
    """At unit RMS, with two hops of margin, since a live detector's edges are not exact."""
    hops = samples[: len(samples) // HOP * HOP].reshape(-1, HOP)
    kept = hops[scipy.ndimage.maximum_filter1d(vad(hops.ravel())[::HOP, 1] == SPEECH, 5)].ravel()
    return kept / np.float32(kept.std() + 1e-9) if len(kept) else kept


def _hash(speaker: str) -> bytes:
    return hashlib.sha256(speaker.encode()).digest()
