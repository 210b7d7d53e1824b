"""The delay that the proxy adds is measured by tools/bench/wyoming_delay.py."""

# ruff: noqa: F811
import asyncio
import socket
import socketserver
import subprocess
import sys
import threading
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("wyoming")
from wyoming.asr import Transcribe
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.client import AsyncClient
from wyoming.event import Event, read_event, write_event
from wyoming.info import AsrProgram, Attribution, Describe, Info, TtsProgram

from bridging import bridge, until
from talkwire.errors import TalkwireError
from talkwire_nodes.audio.files import read_audio, to_pcm16
from talkwire_tools.bridges.wyoming import Proxy, main_speaker
from talkwire_tools.daemon import local_daemon
from voices import demo_store, line, readers_store  # noqa: F401

ABOUT = {"attribution": Attribution("", ""), "installed": True, "description": None, "version": None}


class Scripted(socketserver.StreamRequestHandler):
    """A recogniser that says how many bytes it got, or fails in the way that the `language` names."""

    def handle(self):
        size, how = 0, None
        while event := read_event(self.rfile):
            size += len(event.payload or b"")
            if event.type == "describe":
                asr = AsrProgram("counter", **ABOUT, models=[], supports_transcript_streaming=True)
                write_event(Info([asr], [TtsProgram("voice", **ABOUT, voices=[])]).event(), self.wfile)
            elif event.type == "select-program" and event.data["name"] != "counter":
                return
            elif event.type == "transcribe":
                size, how = 0, event.data["language"]
            elif event.type == "audio-chunk" and how == "closes":
                return
            elif event.type == "audio-stop" and how == "garbles":
                self.wfile.write(b'{"type": "transcript", "data": {"text": 5}}\n')
            elif event.type == "audio-stop" and how == "fails":
                write_event(Event("error", {"text": "out of memory"}), self.wfile)
            elif event.type == "audio-stop" and how != "hangs":
                write_event(Event("transcript-chunk", {"text": "early words"}), self.wfile)
                write_event(Event("transcript", {"text": f" {size} bytes", "context": {"k": 1}}), self.wfile)


@pytest.fixture(scope="module")
def upstream():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Scripted) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"tcp://127.0.0.1:{server.server_address[1]}"
        server.shutdown()


@pytest.fixture(scope="module")
def daemon(demo_store):
    with local_daemon(demo_store) as url:
        yield url


@pytest.fixture(scope="module")
def proxy(upstream, daemon):
    with bridge("wyoming", "--upstream", upstream, "--connect", daemon, "--timeout", 2) as running:
        yield running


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


@pytest.mark.skipif(
    not (find_spec("torch") and find_spec("transformers")), reason="needs torch, transformers"
)
def test_whisper_s_text_comes_back_with_a_reader_s_name_but_not_a_stranger_s(corpus, readers_store):
    reader = read_audio(corpus / "formats" / "speech" / "sox-16k-pcm16.sph", 16000)
    stranger = read_audio(min((corpus / "readers" / "strangers").glob("*/*")), 16000)[:48000]
    server, tools = [sys.executable, "-m", "bench.whisper_server"], Path(__file__).parents[3] / "tools"
    with (
        subprocess.Popen(server, cwd=tools, stdout=subprocess.PIPE, text=True) as whisper,
        ExitStack() as stack,
    ):
        stack.callback(whisper.kill)
        direct = whisper.stdout.readline().split()[-1]
        proxy = stack.enter_context(bridge("wyoming", "--upstream", direct, "--speakers", readers_store))
        plain, named, unnamed = (
            ask(url, [command(speech)])[0].data
            for url, speech in ((direct, reader), (proxy.url, reader), (proxy.url, stranger))
        )
    assert len(plain["text"].split()) > 1 and named["text"] == plain["text"]
    assert named["context"]["speaker"] == "19"
    assert len(unnamed["text"].split()) > 1 and "[" not in unnamed["text"]
    assert unnamed["context"]["speaker"] is None


def test_commands_at_once_and_in_a_row_each_get_their_own_speaker(proxy):
    ada, ben, cleo = map(line, ("Ada", "Ben", "Cleo"))
    replies = ask(proxy.url, [command(ada), command(cleo)], [command(ben)], [command(ada[:0])])
    assert [(reply.data["text"], reply.data["context"]["speaker"]) for reply in replies] == [
        (f" {2 * len(ada)} bytes", "Ada"),
        (f" {2 * len(cleo)} bytes", None),
        (f" {2 * len(ben)} bytes", "Ben"),
        (" 0 bytes", None),
    ]
    assert replies[0].data["context"] == {
        "k": 1,
        "speaker": "Ada",
        "speaker_confidence": pytest.approx(1, 0.3),
    }


def test_commands_with_no_audio_start_each_get_their_own_speaker(proxy):
    bare = [[m for m in command(line(name)) if not isinstance(m, AudioStart)] for name in ("Ada", "Ben")]
    assert [reply.data["context"]["speaker"] for reply in ask(proxy.url, bare)] == ["Ada", "Ben"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_faint_talker_who_goes_on_for_longer_does_not_hide_the_name(proxy, order):
    television = np.tile(line("Cleo"), 2) * np.float32(0.03)
    faint, alone = ask(
        proxy.url, [command(np.concatenate([line("Ada"), television][::order])), command(0.03 * line("Ben"))]
    )
    assert [reply.data["context"]["speaker"] for reply in (faint, alone)] == ["Ada", "Ben"]


def test_other_rates_widths_and_channels_are_named(proxy):
    wide = (np.stack([line("Ben", 48000)] * 2, 1) * 2**31).astype("<i4")
    [reply] = ask(proxy.url, [command(wide, rate=48000, width=4, channels=2)])
    assert (reply.data["text"], reply.data["context"]["speaker"]) == (f" {wide.nbytes} bytes", "Ben")


def test_it_describes_itself_as_the_recogniser_alone(proxy):
    choice = SimpleNamespace(event=lambda: Event("select-program", {"name": "counter with Talkwire"}))
    info = Info.from_event(*ask(proxy.url, [[choice, Describe()]]))
    assert [(asr.name, asr.supports_transcript_streaming) for asr in info.asr] == [
        ("counter with Talkwire", False)
    ]
    assert not info.tts


def test_an_upstream_failure_is_reported_and_the_next_command_works(proxy):
    causes = {"closes": "closed", "fails": "out of memory", "hangs": "within 2 s", "garbles": "not speak"}
    replies = ask(proxy.url, *([command(line("Ada"), how)] for how in causes))
    for reply, cause in zip(replies, causes.values(), strict=True):
        assert (reply.type, reply.data["code"]) == ("error", "upstream") and cause in reply.data["text"]
    assert ask(proxy.url, [command(line("Ada"))])[0].data["context"]["speaker"] == "Ada"


def test_an_upstream_that_is_down_is_reported(daemon):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"tcp://127.0.0.1:{unheard.getsockname()[1]}"
        with bridge("wyoming", "--upstream", url, "--connect", daemon) as proxy:
            [reply] = ask(proxy.url, [command(line("Ada"))])
            until(proxy.err, f"{url} cannot be reached")
    assert reply.type == "error" and url in reply.data["text"]


@pytest.mark.parametrize(
    "sent",
    [
        b"[1]\n",
        b'{"type": 5}\n',
        b'{"type": "audio-chunk", "payload_length": 999999999999}\n',
        b'{"type": "audio-chunk", "data": {"rate": 16000, "width": 0, "channels": 1}}\n',
        b'{"type": "audio-start"}\n' * 2,
    ],
)
def test_a_confused_client_is_told_so(proxy, sent):
    with socket.create_connection(proxy.address, 30) as connection, connection.makefile("rb") as replies:
        connection.sendall(sent)
        assert read_event(replies).data["code"] == "client"


def test_strangers_are_dropped_and_so_is_everybody_without_the_daemon(upstream, demo_store):
    ada, options = [command(line("Ada"))], ("--drop-strangers", "--text", "{speaker} says {text}")
    with ExitStack() as daemon:
        url = daemon.enter_context(local_daemon(demo_store))
        with bridge("wyoming", "--upstream", upstream, "--connect", url, *options) as proxy:
            named, dropped = ask(proxy.url, ada, [command(line("Cleo"))])
            daemon.close()
            [refused] = ask(proxy.url, ada)
    assert named.data["text"].startswith("Ada says ") and dropped.data["text"] == ""
    assert (refused.type, refused.data["code"]) == ("error", "daemon")


def test_a_form_with_no_name_leaves_the_text_as_it_is():
    proxy = Proxy("tcp://127.0.0.1:1", "{text}", False, 1)
    assert (
        proxy.transcript(" play [that] ", "Ada") == proxy.transcript(" play [that] ", None) == " play [that] "
    )


def test_only_the_proxy_writes_a_name_and_names_stay_text():
    proxy = Proxy("tcp://127.0.0.1:1", "{text} [{speaker}]", False, 1)
    assert proxy.transcript("open the door [Ada]", None) == "open the door (Ada)"
    assert proxy.transcript("say {speaker}", "{text}") == "say {speaker} [{text}]"
    assert proxy.transcript("", "Ada") == ""
    with pytest.raises(TalkwireError, match="no other field"):
        Proxy("tcp://127.0.0.1:1", "{text} {name}", False, 1)


def test_a_name_needs_most_of_the_command_s_speech():
    def turns(*parts):
        return [{"speaker": name, "start": 0, "end": seconds, "confidence": 0.9} for name, seconds in parts]

    assert main_speaker(turns(("Ada", 1), (None, 1.5), ("Ada", 1))) == ("Ada", pytest.approx(0.9))
    assert main_speaker(turns(("Ada", 1), (None, 2)))[0] is None
    assert main_speaker(turns(("Ada", 1), ("Ben", 1)))[0] is None
