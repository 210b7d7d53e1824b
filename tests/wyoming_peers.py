"""Both ends of the Wyoming proxy: a scripted recogniser, and a client."""

import asyncio
import socketserver
import threading

import pytest
from wyoming.asr import Transcribe
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.client import AsyncClient
from wyoming.event import Event, read_event, write_event
from wyoming.info import AsrModel, AsrProgram, Attribution, Info, TtsProgram, TtsVoice

from talkwire_nodes.audio.files import to_pcm16

ABOUT = {"attribution": Attribution("", ""), "installed": True, "description": None, "version": None}


class Scripted(socketserver.StreamRequestHandler):
    """A recogniser that says its `text` or how many bytes it got, or fails as the `language` says."""

    def handle(self):
        audio, how = b"", None
        while event := read_event(self.rfile):
            audio += event.payload or b""
            if event.type == "describe":
                models = [AsrModel("script", **ABOUT, languages=["en", "de"])]
                asr = AsrProgram("counter", **ABOUT, models=models, supports_transcript_streaming=True)
                voices = [TtsVoice("voice", **ABOUT, languages=["en"])]
                write_event(Info([asr], [TtsProgram("voice", **ABOUT, voices=voices)]).event(), self.wfile)
            elif event.type == "select-program" and event.data["name"] != "counter":
                return
            elif event.type == "transcribe":
                audio, how = b"", event.data["language"]
            elif event.type == "audio-chunk" and how == "closes":
                return
            elif event.type == "audio-stop" and how == "garbles":
                self.wfile.write(b'{"type": "transcript", "data": {"text": 5}}\n')
            elif event.type == "audio-stop" and how == "fails":
                write_event(Event("error", {"text": "out of memory"}), self.wfile)
            elif event.type == "audio-stop" and how != "hangs":
                self.server.heard, text = audio, self.server.text or f" {len(audio)} bytes"
                write_event(Event("transcript-chunk", {"text": "early words"}), self.wfile)
                write_event(Event("transcript", {"text": text, "context": {"k": 1}}), self.wfile)


@pytest.fixture(scope="module")
def recogniser():
    """It has a `url`, and the last command's audio as `heard`."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Scripted) as server:
        server.daemon_threads, server.text = True, None
        server.url = f"tcp://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def command(samples, language="en", rate=16000, width=2, channels=1):
    """What Home Assistant sends. Floats become 16-bit samples."""
    pcm = (to_pcm16(samples) if samples.dtype.kind == "f" else samples).tobytes()
    chunks = [AudioChunk(rate, width, channels, pcm[at : at + 1024]) for at in range(0, len(pcm), 1024)]
    return [Transcribe(language=language), AudioStart(rate, width, channels), *chunks, AudioStop()]


def ask(url, *connections):
    """Each connection is a list of requests. Returns the first reply to each request, in one list."""

    async def converse(requests):
        replies = []
        async with AsyncClient.from_uri(url) as client, asyncio.timeout(120):
            for request in requests:
                for message in request:
                    await client.write_event(message.event())
                replies.append(await client.read_event())
            if replies[-1].type == "error":  # Home Assistant stops waiting only at the end of the connection
                assert await client.read_event() is None
        return replies

    async def together():
        return [reply for replies in await asyncio.gather(*map(converse, connections)) for reply in replies]

    return asyncio.run(together())
