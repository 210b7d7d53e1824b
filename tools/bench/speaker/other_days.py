"""Identification on listed speakers whom nothing was trained or tuned on, for docs/accuracy.md.

It reads the decoded audio in the work folder of `python -m train.speaker`, which TALKWIRE_WORK names.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from bench.report import folder_from, publish, table
from bench.speaker.measures import Contender, interval, lasting, rightly_named, strangers_named, top_1
from bench.speaker.systems import systems
from bench.speaker.trials import Trial
from talkwire.frames import Floats
from talkwire_nodes.dsp import RATE
from train.corpus import Archive
from train.speaker import speakers
from train.speaker.speakers import Sessions

_ENROLLED_S, _CLIPS = 28, 8


def corpora(audio: Archive) -> Iterator[tuple[str, dict[str, Sessions]]]:
    """For each speaker, the clips of enrolment and then those of each later day."""
    held_back = speakers.held_back(audio, "test")
    for title, corpus in (
        ("LibriSpeech, other chapters", "librispeech"),
        ("Common Voice, other days", "commonvoice"),
    ):
        yield title, {who: own for (source, who), own in held_back.items() if source == corpus}
    voxforge = speakers.sessions(audio, "voxforge")
    yield "VoxForge, other days", {who: own for who, own in voxforge.items() if len(own) > 1}
    halves = {
        who: np.split(own[0], [len(speakers.first(own[0], _ENROLLED_S))]) for who, own in voxforge.items()
    }
    yield (
        "VoxForge, the same day",
        {who: [first, rest[:4]] for who, (first, rest) in halves.items() if len(rest)},
    )


def trials(audio: Archive, people: Mapping[str, Sessions]) -> Iterator[Trial]:
    """The loudest 1 s and 3 s of each clip, since these recordings often begin and end with long silences."""
    for who, (_, *days) in people.items():
        clips = np.concatenate([day[: -(-_CLIPS // len(days))] for day in days])[:_CLIPS]
        for samples in map(audio.samples, clips):
            yield from (
                Trial(who, who, s, _loudest(samples, s * RATE)) for s in (1, 3) if len(samples) > s * RATE
            )


def _loudest(samples: Floats, length: int) -> Floats:
    sums = np.cumsum(np.abs(samples), dtype=float)
    return samples[np.argmax(sums[length:] - sums[:-length]) :][:length]


def main() -> None:
    audio, rows = Archive(folder_from("TALKWIRE_WORK") / "audio.npy"), []
    with systems() as named:
        for title, people in corpora(audio):
            voices = {
                who: list(map(audio.samples, speakers.first(own[0], _ENROLLED_S)))
                for who, own in people.items()
            }
            windows = list(trials(audio, people))
            for name, system in named.items():
                everyone, four = Contender(system, voices).outcomes(windows, len(voices), 4)
                cells = [f"{top_1(some := lasting(s, everyone)):.1f} {interval(top_1, some)}" for s in (1, 3)]
                by_default = (
                    rightly_named(lasting(1, four)),
                    rightly_named(lasting(3, four)),
                    strangers_named(four),
                )
                cells += ["" if name == "CAM++" else f"{share:.1f}" for share in by_default]
                rows.append([f"{title} ({len(voices)})", name, *cells])
    measures = "top-1, 1 s", "top-1, 3 s", "rightly named, 1 s", "rightly named, 3 s", "strangers named"
    publish("accuracy.md", "other_days", table(("corpus (speakers)", "%", *measures), rows))


if __name__ == "__main__":
    main()
