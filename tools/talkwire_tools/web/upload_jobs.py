"""What the worker does with an upload. A job takes its path, the channel to read and the rate of raw PCM."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from talkwire import protocol as p
from talkwire.errors import Refused
from talkwire.frames import Floats
from talkwire_nodes.audio.files import AudioFile
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.diarize import calls
from talkwire_nodes.speaker.diarize.excerpts import excerpts
from talkwire_nodes.speaker.diarize.recording import Recording
from talkwire_nodes.speaker.store import Store
from talkwire_nodes.speaker.store.sources import read_clip
from talkwire_tools import analysis
from talkwire_tools.commands.identify import loaded_model

_MOST_S = 4 * 3600
"""A small file can hold days of silence."""
_VOICE_S = 300


def analyse(
    path: str, channel: int | None, rate: int | None, store: Path, kind: str, options: dict[str, Any]
) -> dict[str, Any]:
    model = loaded_model(store, Store(store).revision())
    return analysis.KINDS[kind](_recording(path, channel, rate, _MOST_S), model, **options)


def for_daemon(path: str, channel: int | None, rate: int | None, by_party: bool) -> list[Floats]:
    """The mix or, with `by_party`, the two channels of a call."""
    recording = _recording(path, channel, rate, p.MAX_ENROL_S, " through --connect")
    parts = (1, 2) if by_party and calls.echoes(recording) else (None,)
    return [np.concatenate([np.empty(0, np.float32), *recording.blocks(n)]) for n in parts]


def clip(path: str, channel: int | None, rate: int | None, force: bool) -> Floats:
    return read_clip(Path(path), channel, rate, force).samples


def voice(
    path: str, channel: int | None, rate: int | None, number: int, turns: list[dict[str, Any]]
) -> Floats:
    spans = [(turn["start"], turn["end"], turn["voice"]) for turn in turns]
    return excerpts(_recording(path, channel, rate, _MOST_S).blocks(None), spans, [number], _VOICE_S)[number]


def _recording(path: str, channel: int | None, rate: int | None, most_s: int, where: str = "") -> Recording:
    def check(seconds: float) -> None:
        if seconds > most_s:
            raise Refused("too_large", f"a recording may last {most_s // 60} minutes{where}")

    def blocks(only: int | None) -> Iterator[Floats]:
        with AudioFile(path, only or channel, rate) as file:
            length = 0
            for block in file.blocks(rate=RATE):
                check((length := length + len(block)) / RATE)
                yield block

    with AudioFile(path, channel, rate) as file:
        check((file.frames or 0) / file.rate)
        return Recording(blocks, channel is None and file.channels == 2)
