"""How much later a transcript comes through `talkwire wyoming` than straight from whisper-tiny."""

import asyncio
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from wyoming.asr import Transcribe, Transcript
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.client import AsyncClient

from bench.report import CORPUS, against, hardware, publish, table
from talkwire_nodes.audio.files import read_audio, to_pcm16
from talkwire_nodes.speaker.store import Store
from talkwire_tools.recordings import Recordings, by_speaker

RATE, CHUNK_BYTES, COMMAND_S, SPEAKERS = 16_000, 1024, 3, 8
TARGET_MS = 50


@contextmanager
def serving(*arguments: object) -> Iterator[str]:
    """Runs a module, and yields the address that it announces."""
    command = [sys.executable, "-m", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            yield next(line.split()[-1] for line in process.stdout or () if "ready at" in line)
        finally:
            process.terminate()


async def ask(url: str, pcm: bytes, paced: bool) -> tuple[Transcript, float]:
    """The transcript, and the milliseconds from the end of the audio to it."""
    async with AsyncClient.from_uri(url) as client:
        began = time.perf_counter()
        await client.write_event(Transcribe(language="en").event())
        await client.write_event(AudioStart(RATE, 2, 1).event())
        for at in range(0, len(pcm), CHUNK_BYTES):
            if paced:
                await asyncio.sleep(began + at / 2 / RATE - time.perf_counter())
            await client.write_event(AudioChunk(RATE, 2, 1, pcm[at : at + CHUNK_BYTES]).event())
        began = time.perf_counter()
        await client.write_event(AudioStop().event())
        event = await client.read_event()
        assert event and Transcript.is_type(event.type), event
        return Transcript.from_event(event), 1000 * (time.perf_counter() - began)


def commands(folder: Path) -> dict[str, bytes]:
    """The start of the first recording of each of the first few speakers."""
    return {
        name: to_pcm16(read_audio(files[0], RATE)[: COMMAND_S * RATE]).tobytes()
        for name, files in list(by_speaker(folder).items())[:SPEAKERS]
    }


def compare(direct: str, proxy: str, spoken: dict[str, bytes], paced: bool) -> list[str]:
    waits, beyond, named = np.zeros((2, len(spoken))), np.zeros((2, len(spoken))), []
    for column, pcm in enumerate(spoken.values()):
        for row, url in enumerate((direct, proxy)):
            transcript, waits[row, column] = asyncio.run(ask(url, pcm, paced))
            context = transcript.context or {}
            beyond[row, column] = waits[row, column] - 1000 * context["recognition_s"]
        named.append(context["speaker"])
    added = beyond[1] - beyond[0]
    right = sum(name == truth for name, truth in zip(named, spoken, strict=True))
    return [
        *(f"{np.median(wait):.0f} ms" for wait in waits),
        f"{np.median(added):.1f} ms",
        against(added.max(), TARGET_MS, " ms", at_most=True),
        f"{right} / {sum(map(bool, named)) - right} / {named.count(None)}",
    ]


def main() -> None:
    readers, strangers = (commands(CORPUS / "readers" / part) for part in ("test", "strangers"))
    with TemporaryDirectory() as folder, serving("bench.whisper_server") as direct:
        store = Store(Path(folder) / "speakers.db")
        store.enroll(Recordings(by_speaker(CORPUS / "readers" / "enrol")))
        options = ("--upstream", direct, "--bind", "tcp://127.0.0.1:0", "--speakers", store.path)
        with serving("talkwire_tools", "wyoming", *options) as proxy:
            asyncio.run(ask(direct, next(iter(readers.values())), paced=False))  # warms up PyTorch
            rows = [
                ["readers, sent as spoken", *compare(direct, proxy, readers, paced=True)],
                ["readers, sent at once", *compare(direct, proxy, readers, paced=False)],
                ["strangers, sent at once", *compare(direct, proxy, strangers, paced=False)],
            ]
    header = ["commands", "direct", "proxied", "added, median", "added, worst", "right / wrong / unnamed"]
    publish("integrations.md", "wyoming_delay", f"{table(header, rows)}\n\n{hardware()}.")


if __name__ == "__main__":
    main()
