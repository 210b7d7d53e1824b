"""The standard profile through the library: speed and memory beside CAM++, and growth with speakers."""

import sys
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bench import speaker_trials
from bench.report import against, cpu_seconds, hardware, publish, table
from bench.scenery import TALKWIRE, enrolled, write_speech
from bench.speaker_systems import Cosine, Talkwire
from bench.startup import measure
from talkwire.frames import Batch, Floats
from talkwire_nodes import front_end
from talkwire_nodes.audio.files import read_audio
from talkwire_nodes.dsp import RATE
from talkwire_nodes.dsp.framing import SPEECH
from talkwire_nodes.speaker.identify import identify
from talkwire_nodes.speaker.model import Model
from talkwire_nodes.speaker.store import Store

SPEAKERS, SECONDS, STREAMS, BLOCK = 112, 120, 1000, RATE // 50
_PEER = (
    "import sys, soundfile; from bench.campplus import CamPlusPlus; embed = CamPlusPlus(); "
    "[embed(window) for window in soundfile.blocks(sys.argv[1], 48000, dtype='float32')]"
)


def races(model: Model, speech: Floats) -> Sequence[tuple[str, ...]]:
    peer, rows = Cosine(), []
    prints = model.names, np.ones((len(model.names), 192), np.float32)

    def ours(clips: Floats) -> object:
        return [identify(model, clip) for clip in clips]

    def theirs(clips: Floats) -> object:
        return [peer.answer(prints, peer.embed_in_windows(clip)) for clip in clips]

    for seconds in (1, 3, SECONDS):
        clips = speech.reshape(-1, seconds * RATE)
        our_s, their_s = (cpu_seconds(partial(work, clips)) for work in (ours, theirs))
        speeds = f"{SECONDS / our_s:,.0f}", f"{SECONDS / their_s:,.0f}"
        rows.append((f"speed, clips of {seconds} s", *speeds, against(their_s / our_s, 10, "x")))
    return rows


def memory(store: Path, file: Path) -> tuple[str, ...]:
    ours = measure(*TALKWIRE, "identify", file, "--speakers", store, turns=2)[1]
    theirs = measure(sys.executable, "-c", _PEER, file, turns=1)[1]
    return (
        f"peak MB, a file of {SECONDS} s",
        f"{ours:.0f}",
        f"{theirs:.0f}",
        against(theirs / ours, None, "x"),
    )


def scoring_speed(model: Model, marked: Floats, streams: int, block: int, steps: int) -> float:
    """Features and evidence. Each stream is at its own place in the speech."""
    stage, ids = model.features(), np.arange(streams)
    stage.reset(streams - 1)
    begins = np.linspace(0, len(marked) - steps * block, streams).astype(int)
    batches = [
        Batch(
            ids,
            ids,
            np.arange(streams + 1) * block,
            marked[(begins[:, None] + step * block + np.arange(block)).ravel()],
        )
        for step in range(steps)
    ]

    def work() -> None:
        for batch in batches:
            rows = stage.step(batch).data
            model.evidence(rows[rows[:, 0] == SPEECH])

    return streams * block * steps / RATE / cpu_seconds(work)


def growth(model: Model, speech: Floats) -> Sequence[tuple[str, ...]]:
    marked, rows, enrol = front_end.mark("standard", speech), [], Talkwire("standard").enrol
    newcomer = next(iter(speaker_trials.voices("readers").values()))
    for count in (10, SPEAKERS, 1000):
        arrays = {
            name: np.resize(values, (count, *values.shape[1:])) for name, values in model.arrays().items()
        }
        sized = model.load([str(number) for number in range(count)], arrays)
        shapes = (1, 1 << 16, len(marked) >> 16), (1, BLOCK, 1000), (STREAMS, BLOCK, 16)
        speeds = (f"{scoring_speed(sized, marked, *shape):,.0f}" for shape in shapes)
        voices = dict.fromkeys(sized.names, newcomer) | {"new": newcomer}
        added_s = cpu_seconds(partial(enrol, voices, sized), repeats=1)
        megabytes = sum(values.nbytes for values in arrays.values()) / 1e6
        rows.append((f"{count:,}", *speeds, f"{added_s:.2f}", f"{megabytes:.1f}"))
    return rows


def enrolment_s(store: Path) -> float:
    name, clips = next(iter(speaker_trials.voices("readers").items()))
    began = time.monotonic()
    Store(store).enroll({name: clips})
    return time.monotonic() - began


def main() -> None:
    with TemporaryDirectory() as folder, enrolled(SPEAKERS) as store:
        file = write_speech(Path(folder), SECONDS, RATE)
        model, speech = Store(store).model(), read_audio(file, RATE)
        beside = table(("", "Talkwire", "CAM++", "ratio"), [*races(model, speech), memory(store, file)])
        header = (
            "speakers",
            "a file",
            "one live stream",
            f"{STREAMS:,} live streams",
            "adding one, s",
            "model, MB",
        )
        grown, added_s = table(header, growth(model, speech)), enrolment_s(store)
    method = (
        "Seconds of `readers/test` per CPU second on one core, from samples to the verdict, with "
        f"{SPEAKERS} speakers. Talkwire runs its VAD too; CAM++ has none, and hears long audio in "
        "3 s windows. Memory is that of the whole process. Run "
        f"`python -m bench speaker_speed`; measured on {hardware()}."
    )
    more = (
        f"Enrolling one more speaker in that store takes {against(added_s, 2, ' s', 2, at_most=True)} of "
        "wall time through the library. Below are features and evidence alone, in the same unit, with live "
        "audio in 20 ms blocks; then the training that one more speaker costs. Speakers past "
        f"{SPEAKERS} are copies."
    )
    parts = "## The `standard` profile", method, beside, more, grown
    publish("performance.md", "speaker_speed", "\n\n".join(parts))


if __name__ == "__main__":
    main()
