"""Synthetic instrumental music: random pieces, played by FluidSynth on a General MIDI sound font."""

import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import mido
import numpy as np
import scipy.signal
import soundfile
from numpy.random import Generator

from talkwire.frames import Floats
from talkwire_nodes.dsp import RATE
from train.augment import log_uniform

PIECE_S = 7
_TICKS_PER_S = 960  # MIDI's default tempo, at 480 ticks a beat
_DRUMS = 9  # the channel
_VOICES = 52, 53, 54, 85, 91
_INSTRUMENTS = np.setdiff1d(np.r_[:112, :8, 24:32, 40:50, 56:80], _VOICES)
_SCALES = (0, 2, 4, 5, 7, 9, 11), (0, 2, 3, 5, 7, 8, 10), (0, 2, 3, 5, 7, 8, 11), (0, 2, 3, 5, 6, 7, 10)
_VOLUME, _EXPRESSION, _VIBRATO, _REVERB, _SILENCE = 7, 11, 1, 91, 120  # controllers
Timed = tuple[float, mido.Message]


def pieces(rng: Generator, sound_font: Path, count: int) -> list[Floats]:
    track, now = mido.MidiTrack(), 0
    for number in range(count):
        for time_s, message in sorted(_piece(rng), key=lambda timed: timed[0]):
            tick = round((number * PIECE_S + min(time_s, PIECE_S)) * _TICKS_PER_S)
            track.append(message.copy(time=tick - now))
            now = tick
    with tempfile.TemporaryDirectory() as folder:
        score, played = Path(folder, "score.mid"), Path(folder, "played.wav")
        mido.MidiFile(tracks=[track]).save(score)
        options = "-niq", "-C0", "-Ofloat", f"-r{2 * RATE}", f"-F{played}"
        subprocess.run(["fluidsynth", *options, sound_font, score], check=True, capture_output=True)
        samples = soundfile.read(played, dtype="float32")[0].mean(1)[: count * PIECE_S * 2 * RATE]
    halved = scipy.signal.resample_poly(samples, 1, 2).reshape(count, -1)
    return [piece for piece in halved if piece.std() > 1e-4]


def _piece(rng: Generator) -> Iterator[Timed]:
    """A tune, perhaps with a second one, chords, a bass and drums."""
    beat_s, beats_in_bar = log_uniform(rng, 0.3, 0.9), rng.choice((3, 4))
    scale = np.add.outer(12 * np.arange(10), _SCALES[rng.integers(len(_SCALES))]).ravel() + rng.integers(8)
    roots = rng.integers(7, size=30)
    parts = [("tune", 0.9), ("tune", 0.3), ("chords", 0.6), ("chords", 0.2), ("bass", 0.5)]
    for channel in range(_DRUMS + 1):
        yield 0, mido.Message("control_change", channel=channel, control=_SILENCE)
    for channel, (part, chance) in enumerate(parts):
        if rng.random() > chance:
            continue
        yield from _player(rng, channel, part)
        octave = {"tune": rng.integers(3, 7), "chords": rng.integers(3, 6), "bass": rng.integers(2, 4)}[part]
        time_s, step, held = rng.uniform(0, 0.3), 0, rng.uniform(0.4, 1.1)
        lengths = rng.choice((0.25, 1 / 3, 0.5, 0.5, 1, 1, 2, 3) if part == "tune" else (0.5, 1, 1, 2, 4), 3)
        while time_s < PIECE_S:
            length_s, root = beat_s * rng.choice(lengths), roots[int(time_s / beat_s / beats_in_bar)]
            step = int(np.clip(step + rng.integers(-3, 4), -3, 9))
            degrees = {"tune": [step], "chords": root + np.array((0, 2, 4)), "bass": [root]}[part]
            for degree in degrees if rng.random() < 0.88 else ():
                yield from _note(rng, channel, scale[7 * octave + degree], time_s, held * length_s)
            time_s += length_s
    if rng.random() < 0.4:
        for drum in (36, 38, 42, *rng.integers(35, 82, 2)):
            pattern = rng.random(4 * beats_in_bar) < rng.uniform(0.05, 0.5)
            for sixteenth in np.flatnonzero(np.resize(pattern, int(4 * PIECE_S / beat_s))):
                yield from _note(rng, _DRUMS, drum, sixteenth * beat_s / 4, 0.1)


def _player(rng: Generator, channel: int, part: str) -> Iterator[Timed]:
    """Chooses the instrument. Half of the tunes swell and bend, as those of real players do."""
    program = rng.integers(32, 44) if part == "bass" else rng.choice(_INSTRUMENTS)
    yield 0, mido.Message("program_change", channel=channel, program=int(program))
    settings = (
        (_VOLUME, 60, 128),
        (_VIBRATO, 0, rng.choice((1, 90))),
        (_REVERB, 0, 128),
        (_EXPRESSION, 127, 128),
    )
    for control, low, high in settings:
        yield (
            0,
            mido.Message(
                "control_change", channel=channel, control=control, value=int(rng.integers(low, high))
            ),
        )
    yield 0, mido.Message("pitchwheel", channel=channel, pitch=int(rng.integers(-2000, 2000)))
    if part == "tune" and rng.random() < 0.5:
        times_s, knots_s = np.arange(0.02, PIECE_S, 0.02), np.linspace(0, PIECE_S, rng.integers(10, 60))
        bends = np.interp(times_s, knots_s, rng.uniform(-1, 1, len(knots_s)) ** 3 * rng.uniform(500, 5000))
        swells = np.interp(times_s, knots_s, rng.uniform(65, 127, len(knots_s)))
        for time_s, bend, swell in zip(times_s, bends, swells, strict=True):
            yield time_s, mido.Message("pitchwheel", channel=channel, pitch=int(bend))
            yield (
                time_s,
                mido.Message("control_change", channel=channel, control=_EXPRESSION, value=int(swell)),
            )


def _note(rng: Generator, channel: int, pitch: int, time_s: float, length_s: float) -> Iterator[Timed]:
    yield (
        time_s,
        mido.Message("note_on", channel=channel, note=int(pitch), velocity=int(rng.integers(55, 120))),
    )
    yield time_s + length_s, mido.Message("note_off", channel=channel, note=int(pitch))
