"""How much later a transcript comes through `talkwire wyoming` than straight from whisper-tiny."""

import asyncio
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from wyoming.asr import Transcribe, Transcript
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.client import AsyncClient

from bench.bridges.receivers import HttpReceiver
from bench.report import CORPUS, against, hardware, publish, table
from talkwire_nodes.audio.files import read_audio, to_pcm16
from talkwire_nodes.speaker.store import Store
from talkwire_tools.recordings import Recordings, by_speaker

RATE, CHUNK_BYTES, COMMAND_S, SPEAKERS = 16_000, 1024, 3, 6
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


def proxy(upstream: str, store: Store, *options: object) -> AbstractContextManager[str]:
    ends = "--upstream", upstream, "--bind", "tcp://127.0.0.1:0"
    return serving("talkwire_tools", "wyoming", *ends, "--speakers", store.path, *options)


class Answers:
    """Of one server to each command: the wait in milliseconds, that less the recognition, and the name."""

    def __init__(self, url: str, spoken: dict[str, bytes], paced: bool) -> None:
        transcripts, waits = zip(*(asyncio.run(ask(url, pcm, paced)) for pcm in spoken.values()), strict=True)
        contexts = [transcript.context for transcript in transcripts]
        self.waits = np.array(waits)
        self.beyond = self.waits - [1000 * context["recognition_s"] for context in contexts]
        self.named = {truth: context.get("speaker") for truth, context in zip(spoken, contexts, strict=True)}


def compare(direct: Answers, proxied: Answers) -> list[str]:
    added, named = proxied.beyond - direct.beyond, list(proxied.named.values())
    right = sum(name == truth for truth, name in proxied.named.items())
    return [
        *(f"{np.median(answers.waits):.0f} ms" for answers in (direct, proxied)),
        f"{np.median(added):.1f} ms",
        against(added.max(), TARGET_MS, " ms", at_most=True),
        f"{right} / {sum(map(bool, named)) - right} / {named.count(None)}",
    ]


def main() -> None:
    readers, strangers = (commands(CORPUS / "readers" / part) for part in ("test", "strangers"))
    with (
        TemporaryDirectory() as folder,
        serving("bench.bridges.whisper_server") as whisper,
        HttpReceiver() as home,
    ):
        store = Store(Path(folder) / "speakers.db")
        store.enroll(Recordings(by_speaker(CORPUS / "readers" / "enrol")))
        (token := Path(folder) / "token").write_text("token")
        asyncio.run(ask(whisper, next(iter(readers.values())), paced=False))  # warms up PyTorch
        direct, rows = Answers(whisper, readers, paced=True), []
        for label, options in {
            "readers, sent as spoken": (),
            "- with `--home-assistant`": ("--home-assistant", home.url, "--token-file", token),
            "- with `--main-voice`": ("--main-voice",),
        }.items():
            with proxy(whisper, store, *options) as url:
                rows.append([label, *compare(direct, Answers(url, readers, paced=True))])
        with proxy(whisper, store) as url:
            for label, spoken in {"readers": readers, "strangers": strangers}.items():
                both = (Answers(server, spoken, paced=False) for server in (whisper, url))
                rows.append([f"{label}, sent at once", *compare(*both)])
    header = ["commands", "direct", "proxied", "added, median", "added, worst", "right / wrong / unnamed"]
    publish("home-assistant.md", "wyoming_delay", f"{table(header, rows)}\n\n{hardware()}.")


if __name__ == "__main__":
    main()
