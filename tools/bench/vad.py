"""Voice activity detection beside Silero and WebRTC."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import scipy.signal
import silero_vad
import soundfile
import webrtcvad

from bench.report import CORPUS, against, cpu_seconds, folder_from, hardware, publish, table
from talkwire.frames import Floats
from talkwire_nodes.dsp import RATE
from talkwire_nodes.dsp.bandlimit import BandLimit
from talkwire_nodes.dsp.framing import SPEECH
from talkwire_nodes.vad.energy import EnergyVad
from talkwire_nodes.vad.marker import Flags
from talkwire_nodes.vad.neural import NeuralVad
from train import corpus

FRAME = RATE // 100
Detector = Callable[[Floats], Flags]
"""Whether each 10 ms of a clip is speech."""
OURS, SILERO = "Talkwire `neural`", "Silero, streaming, threshold 0.5"

PIECES = {
    "waltz": "147793__setuniman__sweet-waltz-0i-22mi",
    "ragtime": "442789__lena-orsa__happy-music-pistachio-ice-cream-ragtime",
    "strings": "Hungarian_Dance_number_5_-_Allegro_in_F_sharp_minor_(string_orchestra)",
    "celesta": "Kevin_MacLeod_-_P_I_Tchaikovsky_Dance_of_the_Sugar_Plum_Fairy",
    "jazz": "Kevin_MacLeod_-_Vibe_Ace",
    "drum and bass": "admiralbob77_-_Choice_-_Drum-bass",
    "solo trumpet": "sorohanro_-_solo-trumpet-06",
}
"""The instrumental music of github.com/librosa/data."""


def _read(files: Iterable[Path]) -> list[Floats]:
    return [soundfile.read(file, dtype="float32")[0] for file in files]


def _middles(audio: Floats) -> np.ndarray:
    return np.arange(len(audio) // FRAME) * FRAME + FRAME // 2


def _within(spans: Iterable[tuple[float, float]], audio: Floats) -> Flags:
    middles, inside = _middles(audio), np.zeros(len(audio) // FRAME, bool)
    for begin, end in spans:
        inside |= (begin <= middles) & (middles < end)
    return inside


def _detectors() -> dict[str, Detector]:
    neural, energy = NeuralVad(), EnergyVad()
    session = silero_vad.load_silero_vad(onnx=True).session
    sequence = silero_vad.load_silero_vad(sequence=True)

    def silero_streaming(audio: Floats) -> Flags:
        """Its ONNX model, without the wrapper's conversions to and from PyTorch."""
        padded, chances = np.pad(audio, (64, 512))[None], []
        state, rate = np.zeros((2, 1, 128), np.float32), np.array(RATE)
        for begin in range(0, len(audio), 512):
            chance, state = session.run(
                None, {"input": padded[:, begin : begin + 576], "state": state, "sr": rate}
            )
            chances.append(chance[0, 0])
        return np.array(chances)[_middles(audio) // 512] > 0.5

    def silero_segments(audio: Floats) -> Flags:
        found = silero_vad.get_speech_timestamps_sequence(
            audio, sequence, min_silence_duration_ms=400, speech_pad_ms=225
        )
        return _within(((span["start"], span["end"]) for span in found), audio)

    def webrtc(audio: Floats) -> Flags:
        vad, pcm = webrtcvad.Vad(3), (audio.clip(-1, 1) * 32767).astype(np.int16)
        frames = np.pad(pcm, (0, -len(pcm) % (3 * FRAME))).reshape(-1, 3 * FRAME)
        return np.repeat([vad.is_speech(frame.tobytes(), RATE) for frame in frames], 3)[: len(audio) // FRAME]

    return {
        OURS: lambda audio: neural(audio)[_middles(audio), 1] > 0,
        "Talkwire `neural`, mark 2 alone": lambda audio: neural(audio)[_middles(audio), 1] == SPEECH,
        "Talkwire `energy`": lambda audio: energy(audio)[_middles(audio), 1] > 0,
        SILERO: silero_streaming,
        "Silero, whole-file model, padded as ours": silero_segments,
        "WebRTC, mode 3": webrtc,
    }


def _telephone(audio: Floats) -> Floats:
    return scipy.signal.resample_poly(BandLimit(300, 3400)(audio)[::2], 2, 1)[: len(audio)]


def _balanced_accuracy(detect: Detector, meetings: Sequence[Floats], truths: Sequence[Flags]) -> np.ndarray:
    """Pooled over the meetings; then its 95 % interval, bootstrapped over them."""
    counts = np.array(
        [
            np.bincount(2 * truth + detect(audio), minlength=4)
            for audio, truth in zip(meetings, truths, strict=True)
        ]
    )
    draws = np.random.default_rng(0).integers(len(counts), size=(2000, len(counts)))
    rejected, false, missed, found = np.vstack((counts.sum(axis=0), counts[draws].sum(axis=1))).T
    scores = (found / (found + missed) + rejected / (rejected + false)) / 2
    return np.r_[scores[0], np.nanpercentile(scores[1:], (2.5, 97.5))]


def _accuracy(detectors: dict[str, Detector]) -> str:
    files = sorted((CORPUS / "meetings").glob("*.flac"))
    turns = [line.split() for line in (CORPUS / "meetings" / "turns.rttm").read_text().splitlines()]
    meetings, noises = _read(files), _read(sorted((CORPUS / "noise" / "test").glob("*.flac")))
    truths = [
        _within(
            ((float(t[3]) * RATE, (float(t[3]) + float(t[4])) * RATE) for t in turns if t[1] == file.stem),
            audio,
        )
        for file, audio in zip(files, meetings, strict=True)
    ]
    rows, speeds = [], {}
    for name, detect in detectors.items():
        score, low, high = _balanced_accuracy(detect, meetings, truths)
        narrow = _balanced_accuracy(detect, list(map(_telephone, meetings)), truths)[0]
        noise = 100 * np.concatenate(list(map(detect, noises))).mean()
        speeds[name] = len(meetings[0]) / RATE / cpu_seconds(partial(detect, meetings[0]), repeats=9)
        rows.append(
            [
                name,
                (against(score, 0.92, digits=3) if name == OURS else f"{score:.3f}")
                + f", {low:.2f} to {high:.2f}",
                f"{narrow:.3f}",
                against(noise, 2, " %", at_most=True) if name == OURS else f"{noise:.1f} %",
                f"{speeds[name]:,.0f}",
            ]
        )
    header = ("detector", "meetings, and 95 % interval", "telephone band", "noise called speech", "speed")
    ratios = [
        f"- {name}: {against(speeds[OURS] / speeds[name], 8, 'x')}" for name in speeds if "Silero" in name
    ]
    return "\n".join(
        [table(header, rows), "", f"The default's speed as a multiple, on {hardware()}:", "", *ratios]
    )


def _onset(clip: Floats) -> int:
    """The first 10 ms within 25 dB of the loudest that leads, without a break, to one within 12 dB of it."""
    energy = np.square(clip[: len(clip) // FRAME * FRAME]).reshape(-1, FRAME).sum(axis=1)
    loud = int(np.argmax(energy > energy.max() * 10**-1.2))
    return int(max(np.flatnonzero(energy[:loud] < energy.max() * 10**-2.5), default=-1)) + 1


def _behaviour(detect: Detector, clips: Sequence[Floats], seconds: Sequence[Floats]) -> list[str]:
    rng = np.random.default_rng(0)
    kept, ends_s, same = [], [], []
    for clip in clips:
        speech = np.pad(clip, (RATE, 6 * RATE))
        hiss = scipy.signal.lfilter([1], [1, -0.9], rng.standard_normal(len(speech))).astype(np.float32)
        hiss *= clip.std() / hiss.std() * 10 ** (-30 / 20)
        called = detect(speech + hiss)
        kept.append(called[100 + _onset(clip)])
        same.append(called == detect((speech + hiss) / 100))
        hiss[RATE + len(clip) // 2 :] *= 10
        after = detect(speech + hiss)[100 + len(clip) // FRAME :]
        ends_s.append((max(np.flatnonzero(after), default=-1) + 1) / 100)
    found = [detect(second).mean() >= 0.5 for second in seconds]
    shares = kept, found, np.array(ends_s) <= 1, np.concatenate(same)
    return [f"{100 * np.mean(share):.1f} %" for share in shares]


def _situations(detectors: dict[str, Detector]) -> str:
    clips = _read(min(folder.glob("*.flac")) for folder in sorted((CORPUS / "crowd" / "test").iterdir())[::2])
    seconds = [clip[_onset(clip) * FRAME + RATE // 10 :][:RATE] for clip in clips]
    header = ("detector", "onset kept", "1 s from mid-word", "ends after a rise in noise", "same at -40 dB")
    return table(header, ([name, *_behaviour(detect, clips, seconds)] for name, detect in detectors.items()))


def _music(detectors: dict[str, Detector]) -> str:
    clone = corpus.clone_of(folder_from("TALKWIRE_CLONES"), "librosa/data")
    pieces = list(
        map(corpus.samples_of, corpus.blobs(clone, (f"audio/{name}.ogg" for name in PIECES.values())))
    )
    rows = [
        [
            name,
            *(
                against(100 * detect(piece).mean(), 5 if name == OURS else None, at_most=True)
                for piece in pieces
            ),
        ]
        for name, detect in detectors.items()
        if name == OURS or "Silero" in name
    ]
    return table(("% called speech", *PIECES), rows)


def main() -> None:
    detectors = _detectors()
    publish("vad.md", "accuracy", _accuracy(detectors))
    publish("vad.md", "situations", _situations(detectors))
    publish("vad.md", "music", _music(detectors))


if __name__ == "__main__":
    main()
