"""The corpus's identification trials, as recorded and under conditions that nothing was trained on."""

import csv
import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyroomacoustics
import scipy.signal
from numpy.random import Generator

from bench.report import CORPUS
from talkwire.frames import Floats
from talkwire_nodes.audio.files import read_audio
from talkwire_nodes.codec import Decoder, Encoder
from talkwire_nodes.dsp import RATE
from talkwire_nodes.dsp.resample import Resampler
from train.augment import convolve, excerpt, gsm, rms

CLEAN = "as recorded"
RT60_S, ROOMS = 0.5, 12
_LEAD = RATE // 2  # samples before a window, whose echoes fall into it


class Trial(NamedTuple):
    speaker: str
    """`-` if never enrolled."""
    person: str
    seconds: int
    samples: Floats


@functools.cache
def _read(file: Path) -> Floats:
    return read_audio(file, RATE)


def voices(corpus: str) -> dict[str, list[Floats]]:
    folders = sorted((CORPUS / corpus / "enrol").iterdir())
    return {folder.name: [_read(file) for file in sorted(folder.glob("*.flac"))] for folder in folders}


def trials(corpus: str, condition: str = CLEAN) -> list[Trial]:
    rng, found = np.random.default_rng(0), []
    with (CORPUS / corpus / "trials.tsv").open() as table:
        for row in csv.DictReader(table, delimiter="\t"):
            file, seconds = CORPUS / corpus / row["file"], int(row["seconds"])
            begin = round(float(row["start"]) * RATE)
            lead = min(begin, _LEAD)
            heard = CONDITIONS[condition](rng, _read(file)[begin - lead : begin + seconds * RATE])
            samples = heard[lead:].astype(np.float32)
            found.append(Trial(row["speaker"], file.parent.name, seconds, samples))
    return found


def at_8_khz(samples: Floats) -> Floats:
    return Resampler(RATE // 2, RATE)(Resampler(RATE, RATE // 2)(samples))


def _faint_talker(rng: Generator, samples: Floats) -> Floats:
    """A stranger goes on for 4 s, 30 dB fainter."""
    files = sorted((CORPUS / "background").glob("[0-9]*/*.flac"))
    talk = excerpt(rng, _read(files[rng.integers(len(files))]), 4 * RATE)
    return np.concatenate((samples, talk * (rms(samples) / rms(talk) * 10 ** (-30 / 20))))


def _noise(rng: Generator, samples: Floats) -> Floats:
    files = sorted((CORPUS / "noise" / "test").glob("*.flac"))
    sound = excerpt(rng, np.trim_zeros(_read(files[rng.integers(len(files))])), len(samples))
    return samples + sound * (rms(samples) / rms(sound) * 10 ** (-10 / 20))


@functools.cache
def _room_response(number: int) -> Floats:
    """By the image method, with the talker 1 to 3 m away, and walls adjusted to give the measured decay."""
    rng = np.random.default_rng(number)
    size = rng.uniform((4, 3.5, 2.5), (8, 6, 3.2))
    talker = microphone = size / 2
    while not 1 <= np.linalg.norm(talker - microphone) <= 3:
        talker, microphone = rng.uniform((0.5, 0.5, 0.8), (size[0] - 0.5, size[1] - 0.5, 1.8), (2, 3))
    absorption, order = pyroomacoustics.inverse_sabine(RT60_S, size)
    pyroomacoustics.constants.set("num_threads", 1)
    for _ in range(3):
        room = pyroomacoustics.ShoeBox(
            size, RATE, materials=pyroomacoustics.Material(absorption), max_order=order
        )
        room.add_source(talker).add_microphone(microphone).compute_rir()
        response = room.rir[0][0]
        measured_s = pyroomacoustics.experimental.measure_rt60(response, RATE, decay_db=30)
        absorption = 1 - (1 - absorption) ** (measured_s / RT60_S)
    return response / np.linalg.norm(response)


def _room(rng: Generator, samples: Floats) -> Floats:
    return convolve(samples, _room_response(int(rng.integers(ROOMS))))


def _telephone(_: Generator, samples: Floats) -> Floats:
    """300-3400 Hz at 8 kHz, with 8-bit mu-law."""
    band = scipy.signal.firwin(201, (300, 3400), pass_zero=False, fs=RATE)
    line = scipy.signal.oaconvolve(samples, band, "same")[::2].clip(-1, 1)
    steps = np.round(np.log1p(255 * np.abs(line)) / np.log(256) * 127)
    return Resampler(RATE // 2, RATE)(np.sign(line) * (256 ** (steps / 127) - 1) / 255)


def _codec(rate: int, _: Generator, samples: Floats) -> Floats:
    decoded = Decoder(rate).process(
        Encoder(rate).process(Resampler(RATE, rate)(samples) if rate != RATE else samples)
    )
    return (Resampler(rate, RATE)(decoded) if rate != RATE else decoded)[: len(samples)]


CONDITIONS: dict[str, Callable[[Generator, Floats], Floats]] = {
    CLEAN: lambda _, samples: samples,
    "noise at 10 dB": _noise,
    "rooms, RT60 0.5 s": _room,
    "telephone band": _telephone,
    "GSM": lambda _, samples: gsm(samples),
    "faint talker after": _faint_talker,
    "codec, 16 kHz": functools.partial(_codec, RATE),
    "codec, 8 kHz": functools.partial(_codec, RATE // 2),
}
