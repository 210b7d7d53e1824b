"""How many of a television's words `talkwire wyoming --main-voice` keeps out of a transcript."""

import asyncio
import re
from difflib import SequenceMatcher
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bench.bridges.wyoming_delay import COMMAND_S, RATE, ask, proxy, serving
from bench.report import CORPUS, publish, table
from talkwire.frames import Floats
from talkwire_nodes.audio.files import read_audio, to_pcm16
from talkwire_nodes.speaker.store import Store
from talkwire_tools.recordings import Recordings, by_speaker

SPEAKERS, BEFORE_S, AFTER_S = 12, 1.5, 2.5
FAINTER_DB = (None, 20, 12, 6)


def speech(files: list[Path], seconds: float) -> Floats:
    """At one level."""
    samples = np.resize(np.concatenate([read_audio(file, RATE) for file in files]), round(seconds * RATE))
    return samples * (0.05 / samples.std())


def heard(url: str, samples: Floats) -> tuple[list[str], str | None]:
    transcript, _ = asyncio.run(ask(url, to_pcm16(samples).tobytes(), paced=False))
    return re.findall(r"[\w']+", transcript.text.lower()), (transcript.context or {})["speaker"]


def errors(reference: list[str], words: list[str]) -> int:
    changes = SequenceMatcher(None, reference, words).get_opcodes()
    return sum(max(a_end - a, b_end - b) for kind, a, a_end, b, b_end in changes if kind != "equal")


def main() -> None:
    readers, strangers = (by_speaker(CORPUS / "readers" / part) for part in ("test", "strangers"))
    names, pauses = list(readers)[:SPEAKERS], (round(BEFORE_S * RATE), round(AFTER_S * RATE))
    commands = [np.pad(speech(readers[name], COMMAND_S), pauses) for name in names]
    televisions = [
        speech(files, BEFORE_S + COMMAND_S + AFTER_S) for files in list(strangers.values())[:SPEAKERS]
    ]
    with TemporaryDirectory() as folder, serving("bench.bridges.whisper_server") as whisper:
        store, enrolment = Store(Path(folder) / "speakers.db"), by_speaker(CORPUS / "readers" / "enrol")
        store.enroll(Recordings({name: enrolment[name] for name in names}))
        with proxy(whisper, store) as plain, proxy(whisper, store, "--main-voice") as filtering:
            rows, references = [], list[list[str]]()
            for decibels in FAINTER_DB:
                gain = 10 ** (-decibels / 20) if decibels else 0
                scenes = [own + gain * other for own, other in zip(commands, televisions, strict=True)]
                rates, named = [], []
                for url in (plain, filtering):
                    texts, speakers = zip(*(heard(url, scene) for scene in scenes), strict=True)
                    references = references or list(texts)
                    rates.append(
                        f"{100 * sum(map(errors, references, texts)) / sum(map(len, references)):.0f} %"
                    )
                    named.append(sum(map(str.__eq__, names, map(str, speakers))))
                rows.append([f"{decibels} dB fainter" if decibels else "off", *rates, *named])
    header = ["television", "word errors", "with `--main-voice`", "rightly named", "with `--main-voice`"]
    publish("home-assistant.md", "main_voice", table(header, rows))


if __name__ == "__main__":
    main()
