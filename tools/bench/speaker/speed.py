"""The standard profile through the library: speed and memory beside its peer, and growth with speakers."""

import itertools
import sys
import time
import tracemalloc
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from bench.report import CORPUS, against, cpu_seconds, hardware, print_target, publish, table
from bench.scenery import TALKWIRE, enrolled, write_speech
from bench.speaker import campplus, sherpa
from bench.speaker.systems import Talkwire
from bench.speaker.trials import voices as enrolments
from bench.startup import measure
from talkwire.frames import Batch, Floats
from talkwire_nodes import front_end
from talkwire_nodes.audio.files import read_audio
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.identifier import Identifier
from talkwire_nodes.speaker.identify import identify
from talkwire_nodes.speaker.model import Model
from talkwire_nodes.speaker.store import Store
from talkwire_nodes.speaker.tracker import Tracker

SPEAKERS, SECONDS, STREAMS, BLOCK = 112, 120, 250, RATE // 50
_FEW, _MANY, _LIVE_S = 10, 1000, 6
_PEER = (
    "import sys, soundfile; from bench.speaker.sherpa import Sherpa; "
    f"Sherpa(sys.argv[2], {SPEAKERS}).identify(soundfile.read(sys.argv[1], dtype='float32')[0])"
)


class Costs(NamedTuple):
    """Speeds are seconds of speech per CPU second."""

    file_speed: float
    blocks_speed: float
    streams_speed: float
    adding_s: float
    kilobytes: float


def races(model: Model, speech: Floats) -> Sequence[tuple[str, ...]]:
    peers, rows = [sherpa.Sherpa(campplus.exported(), SPEAKERS, each) for each in sherpa.WINDOWS_S], []

    def speed(work: Callable[[Floats], object], clips: Floats) -> float:
        return SECONDS / cpu_seconds(lambda: list(map(work, clips)), repeats=2)

    for seconds, target in ((1, 10), (3, 10), (SECONDS, 15)):
        clips = speech.reshape(-1, seconds * RATE)
        ours = speed(partial(identify, model), clips)
        theirs = max(speed(peer.identify, clips) for peer in (peers if seconds == SECONDS else peers[:1]))
        speeds = f"{ours:,.0f}", f"{theirs:,.0f}"
        rows.append((f"speed, clips of {seconds} s", *speeds, against(ours / theirs, target, "x")))
    return rows


def memory(store: Path, file: Path) -> tuple[str, ...]:
    ours = measure(*TALKWIRE, "identify", file, "--speakers", store, turns=2)[1]
    theirs = measure(sys.executable, "-c", _PEER, file, campplus.exported(), turns=1)[1]
    return (
        f"peak MB, a file of {SECONDS} s",
        f"{ours:.0f}",
        f"{theirs:.0f}",
        against(theirs / ours, None, "x"),
    )


def with_speakers(model: Model, count: int) -> Model:
    """Speakers past the model's own are copies, though not of the first few, who are the ones that talk."""
    own = len(model.names)
    picks = [number if number < own else _FEW + number % (own - _FEW) for number in range(count)]
    arrays = {
        name: each[picks] if each.shape[:1] == (own,) else each for name, each in model.arrays().items()
    }
    return model.load([str(number) for number in range(count)], arrays)


def one_stream_speed(model: Model, speech: Floats, block: int) -> float:
    identifier, chunks = Identifier(model), np.split(speech, range(block, len(speech), block))
    return len(speech) / RATE / cpu_seconds(lambda: [*map(identifier.process, chunks), identifier.flush()])


def many_streams_speed(model: Model, speech: Floats) -> float:
    """In batches, as a daemon's worker gets them. Each stream is at its own place in the speech."""
    steps: list[Any] = [*front_end.stages(model.profile), Tracker(model)]
    ids, bounds = np.arange(STREAMS), np.arange(STREAMS + 1) * BLOCK
    places = np.linspace(0, len(speech) - _LIVE_S * RATE, STREAMS).astype(int)[:, None] + np.arange(BLOCK)
    batches = [Batch(ids, ids, bounds, speech[places.ravel() + at]) for at in range(0, _LIVE_S * RATE, BLOCK)]

    def work() -> None:
        for step, stream in itertools.product(steps, reversed(range(STREAMS))):
            step.reset(stream)
        for batch in batches:
            front_end.step(steps, batch, last=False)

    return STREAMS * _LIVE_S / cpu_seconds(work, repeats=2)


def costs(model: Model, count: int, speech: Floats, newcomer: list[Floats]) -> Costs:
    tracemalloc.start()
    sized = with_speakers(model, count)
    identify(sized, speech[: 3 * RATE])  # in case it makes anything on first use
    kilobytes = tracemalloc.get_traced_memory()[0] / 1e3
    tracemalloc.stop()
    speeds = (one_stream_speed(sized, speech, block) for block in (len(speech), BLOCK))
    voices = dict.fromkeys(sized.names, newcomer) | {"new": newcomer}
    adding_s = cpu_seconds(partial(Talkwire("standard").enrol, voices, sized), repeats=1)
    return Costs(next(speeds), next(speeds), many_streams_speed(sized, speech), adding_s, kilobytes)


def growth(model: Model) -> str:
    files = [file for name in model.names[:_FEW] for file in sorted((CORPUS / "crowd/test" / name).iterdir())]
    speech = np.resize(np.concatenate([read_audio(file, RATE) for file in files]), SECONDS * RATE)
    newcomer = next(iter(enrolments("readers").values()))
    found = {count: costs(model, count, speech, newcomer) for count in (_FEW, SPEAKERS, _MANY)}
    few, many = found[_FEW], found[_MANY]
    at_most = partial(print_target, at_most=True)
    at_most("`Identifier` in 20 ms blocks against a long file", few.file_speed / few.blocks_speed, 3, "x")
    for kind, ratio in (
        ("a lone stream", few.blocks_speed / many.blocks_speed),
        (f"one of {STREAMS} streams", few.streams_speed / many.streams_speed),
    ):
        at_most(f"the cost of {kind} with {_MANY:,} speakers against {_FEW}", ratio, 1.5, "x", 2)
    at_most("a speaker's share of the model", (many.kilobytes - few.kilobytes) / (_MANY - _FEW), 25, " kB")
    speeds = "a long file", "one stream in blocks", f"{STREAMS} streams in blocks"
    rows = [
        (
            f"{count:,}",
            *(f"{x:,.0f}" for x in cost[:3]),
            f"{cost.adding_s:.2f}",
            f"{cost.kilobytes / 1e3:.1f}",
        )
        for count, cost in found.items()
    ]
    return table(("speakers", *speeds, "adding one, s", "model in memory, MB"), rows)


def enrolment_s(store: Path) -> float:
    name, clips = next(iter(enrolments("readers").items()))
    began = time.monotonic()
    Store(store).enroll({name: clips})
    return time.monotonic() - began


def main() -> None:
    with TemporaryDirectory() as folder, enrolled(SPEAKERS) as store:
        file = write_speech(Path(folder), SECONDS, RATE)
        model, speech = Store(store).model(), read_audio(file, RATE)
        beside = table(("", "Talkwire", "sherpa-onnx", "ratio"), [*races(model, speech), memory(store, file)])
        grown, added_s = growth(model), enrolment_s(store)
    method = (
        "Seconds of `readers/test` per CPU second on one core, from samples to the verdict, with "
        f"{SPEAKERS} speakers. {sherpa.METHOD} Memory is that of the whole process. Run "
        f"`python -m bench speaker_speed`; measured on {hardware()}."
    )
    more = (
        f"Enrolling one more speaker in that store takes {against(added_s, 2, ' s', 2, at_most=True)} of "
        "wall time through the library. Below is the whole way from samples to events, in the same unit, on "
        "`crowd/test`: through `Identifier` at once and in 20 ms blocks, and in batches of such blocks as in "
        f"a daemon. Then comes the training that one more speaker costs. Speakers past {SPEAKERS} are copies."
    )
    parts = "## The `standard` profile", method, beside, more, grown
    publish("performance.md", "speaker_speed", "\n\n".join(parts))


if __name__ == "__main__":
    main()
