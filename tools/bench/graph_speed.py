"""Whole graphs, from a file to their results, beside peers and beside our own kernels called directly."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import librosa
import numpy as np
import scipy.signal
import soundfile
import webrtcvad
from librosa.filters import mel as mel_filters

from bench.codec.peers import opus_round_trip
from bench.report import against, hardware, publish, table
from bench.scenery import enrolled, write_speech
from bench.speaker import campplus, scoring_speed, sherpa
from talkwire.frames import Batch, Floats
from talkwire.graph import Graph
from talkwire.protocol import to_pcm16
from talkwire.runtime.run import Run
from talkwire_nodes import front_end
from talkwire_nodes.audio.files import BLOCK_SAMPLES, AudioFile
from talkwire_nodes.dsp import RATE
from talkwire_nodes.dsp.bandlimit import BandLimit
from talkwire_nodes.speaker.paper import CODES, COEFFICIENTS
from talkwire_nodes.speaker.store import Store
from talkwire_nodes.speaker.tracker import Tracker
from talkwire_tools.runs import load_graph

SPEAKERS, _TURNS = 112, 5
_LONG_S, _REPLAY_S = 240, 1800
Timed = Callable[[], float]
"""Does the work, and returns the CPU seconds that count."""


def timed(work: Callable[..., object], *arguments: Any) -> Timed:
    def once() -> float:
        began = time.process_time()
        work(*arguments)
        return time.process_time() - began

    return once


def through(graph: Graph) -> Timed:
    """From when the nodes are built, as a peer's model is loaded beforehand."""

    def once() -> float:
        with Run(graph) as run:
            return timed(lambda: sum(1 for _ in run.outputs()))()

    return once


def identifying(path: Path, store: Path) -> Timed:
    return through(load_graph("identify", store, {"type": "file", "path": str(path)}))


def coding(path: Path, decode: bool = True, **settings: Any) -> Timed:
    nodes = {"source": {"type": "file", "path": str(path)}, "encoder": {"from": "source", **settings}}
    nodes |= {"decoder": {"from": "encoder"}} if decode else {}
    return through(Graph({"nodes": {**nodes, "report": {"from": [*nodes][-1]}}}))


def directly(path: Path, store: Path) -> Timed:
    steps: list[Any] = [*front_end.stages(Store(store).profile), Tracker(Store(store).model())]

    def work() -> None:
        for step in steps:
            step.reset(0, 0)
        with AudioFile(path) as file:
            for samples in file.blocks(BLOCK_SAMPLES):
                front_end.step(steps, Batch.one(0, 0, samples), last=False)

    return timed(work)


def chained(path: Path, scorer: Callable[[Floats], scoring_speed.Scorer]) -> Timed:
    """The paper's system from libraries. Only frames that the VAD calls speech are scored."""
    taps, mel = BandLimit().taps, mel_filters(sr=RATE, n_fft=512, n_mels=40)
    score = scorer(np.random.default_rng(0).standard_normal((SPEAKERS, CODES, COEFFICIENTS), np.float32))

    def work() -> None:
        narrow = scipy.signal.oaconvolve(soundfile.read(path, dtype="float32")[0], taps, "same")
        vad, pcm, size = webrtcvad.Vad(3), to_pcm16(narrow), 2 * 480
        marks = np.array([vad.is_speech(pcm[at : at + size], RATE) for at in range(0, len(pcm) - size, size)])
        power = np.abs(librosa.stft(narrow, n_fft=512, hop_length=256, center=False)) ** 2
        rows = librosa.feature.mfcc(S=librosa.power_to_db(mel @ power, top_db=None), n_mfcc=17)[1:].T
        speech = rows[marks[np.minimum(np.arange(len(rows)) * 256 // 480, len(marks) - 1)]]
        for first in range(0, len(speech), 256):
            score(speech[first : first + 256]).sum(0).argmin()

    return timed(work)


def with_sherpa(path: Path, window_s: float) -> Timed:
    peer = sherpa.Sherpa(campplus.exported(), SPEAKERS, window_s)
    return timed(lambda: peer.identify(soundfile.read(path, dtype="float32")[0]))


def with_opus(path: Path, frame_ms: int) -> Timed:
    return timed(lambda: opus_round_trip(soundfile.read(path, dtype="float32")[0], 8000, 16, frame_ms))


def best(*rivals: Timed, turns: int = _TURNS) -> list[float]:
    """Taken in rotation, after a turn to warm up."""
    return np.min([[rival() for rival in rivals] for _ in range(1 + turns)][1:], axis=0).tolist()


def race(work: str, seconds: float, ours: Timed, peer: str, theirs: list[Timed], target: float) -> list[str]:
    our_s, *their_s = best(ours, *theirs, turns=_TURNS if seconds < 100 else 2)
    speeds = f"{seconds / our_s:,.0f}", peer, f"{seconds / min(their_s):,.0f}"
    return [work, f"{seconds:g} s", *speeds, against(min(their_s) / our_s, target, "x")]


def main() -> None:
    rows, scorers = (
        [],
        (scoring_speed.with_faiss, scoring_speed.with_plain_numpy, scoring_speed.with_tuned_numpy),
    )
    with TemporaryDirectory() as folder, enrolled(SPEAKERS, "paper") as paper, enrolled(SPEAKERS) as standard:
        speech = partial(write_speech, Path(folder))
        for seconds in (10, _LONG_S):
            wide, narrow = speech(seconds, RATE), speech(seconds, 8000)
            chains, opus = (
                [chained(wide, scorer) for scorer in scorers],
                [with_opus(narrow, ms) for ms in (10, 20)],
            )
            rows += [
                race(
                    "`paper` identification",
                    seconds,
                    identifying(wide, paper),
                    "libraries chained",
                    chains,
                    3,
                ),
                race(
                    "`standard` identification",
                    seconds,
                    identifying(wide, standard),
                    "sherpa-onnx",
                    [with_sherpa(wide, window_s) for window_s in sherpa.WINDOWS_S],
                    10 if seconds < _LONG_S else 15,
                ),
                race("codec, round trip", seconds, coding(narrow), "libopus", opus, 2),
            ]
        slow = partial(coding, speech(30, 8000), mode="paper", delta=True)
        encode_s, both_s = best(slow(decode=False), slow())
        for way, spent_s in (("encode", encode_s), ("decode", both_s - encode_s)):
            rows.append([f"paper codec, {way}", "30 s", against(30 / spent_s, 60, digits=0), "", "", ""])
        long = speech(_REPLAY_S, RATE)
        for profile, store in (("paper", paper), ("standard", standard)):
            graph_s, direct_s = best(identifying(long, store), directly(long, store), turns=3)
            cost = against(100 * (graph_s / direct_s - 1), 15, " % slower", 0, at_most=True)
            speeds = (
                f"{_REPLAY_S / graph_s:,.0f}",
                "our kernels, called directly",
                f"{_REPLAY_S / direct_s:,.0f}",
            )
            rows.append([f"`{profile}` replay", f"{_REPLAY_S} s", *speeds, cost])
    method = (
        "Seconds of speech per CPU second over all threads, from a WAV file of `readers/test` to the last "
        f"result, with {SPEAKERS} speakers and the nodes already built. {sherpa.METHOD} "
        "The chain is SciPy's `oaconvolve`, "
        "WebRTC's VAD, librosa's MFCCs and the fastest scorer above. Opus runs at 16 kbit/s with the faster "
        f"of 10 and 20 ms frames. The paper codec is its committee with deltas. {hardware()}."
    )
    header = ("work", "input", "Talkwire", "peer", "its speed", "ratio")
    publish("performance.md", "graph_speed", f"## Through the graph\n\n{method}\n\n{table(header, rows)}")


if __name__ == "__main__":
    main()
