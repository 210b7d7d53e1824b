"""The delay that the proxy adds is measured by tools/bench/bridges/wyoming_delay.py."""

# ruff: noqa: F811
import socket
import subprocess
import sys
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("wyoming")
from wyoming.audio import AudioStart
from wyoming.event import Event, read_event
from wyoming.info import Describe, Info

from bridging import bridge, until
from talkwire.errors import TalkwireError
from talkwire_nodes.audio.files import read_audio
from talkwire_tools.daemon import local_daemon
from talkwire_tools.transcripts import TextForm, main_speaker
from voices import demo_store, line, readers_store  # noqa: F401
from wyoming_peers import ask, command, recogniser  # noqa: F401


@pytest.fixture(scope="module")
def proxy(recogniser, daemon):
    with bridge("wyoming", "--upstream", recogniser.url, "--connect", daemon.url, "--timeout", 2) as running:
        yield running


@pytest.mark.skipif(
    not (find_spec("torch") and find_spec("transformers")), reason="needs torch, transformers"
)
def test_whisper_s_text_comes_back_with_a_reader_s_name_but_not_a_stranger_s(corpus, readers_store):
    reader = read_audio(corpus / "formats" / "speech" / "sox-16k-pcm16.sph", 16000)
    stranger = read_audio(min((corpus / "readers" / "strangers").glob("*/*")), 16000)[:48000]
    server, tools = (
        [sys.executable, "-m", "bench.bridges.whisper_server"],
        Path(__file__).parents[3] / "tools",
    )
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
        with bridge("wyoming", "--upstream", url, "--connect", daemon.url) as proxy:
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


def test_strangers_are_dropped_and_so_is_everybody_without_the_daemon(recogniser, demo_store):
    ada, options = [command(line("Ada"))], ("--drop-strangers", "--text", "{speaker} says {text}")
    with ExitStack() as daemon:
        url = daemon.enter_context(local_daemon(demo_store))
        with bridge("wyoming", "--upstream", recogniser.url, "--connect", url, *options) as proxy:
            named, dropped = ask(proxy.url, ada, [command(line("Cleo"))])
            daemon.close()
            [refused] = ask(proxy.url, ada)
    assert named.data["text"].startswith("Ada says ") and dropped.data["text"] == ""
    assert (refused.type, refused.data["code"]) == ("error", "daemon")


def test_a_form_with_no_name_leaves_the_text_as_it_is():
    form = TextForm("{text}", "--text")
    assert form.fill(" play [that] ", "Ada") == form.fill(" play [that] ", None) == " play [that] "


def test_only_the_proxy_writes_a_name_and_names_stay_text():
    form = TextForm("{text} [{speaker}]", "--text")
    assert form.fill("open the door [Ada]", None) == "open the door (Ada)"
    assert form.fill("say {speaker}", "{text}") == "say {speaker} [{text}]"
    assert form.fill("", "Ada") == ""
    with pytest.raises(TalkwireError, match="no other field"):
        TextForm("{text} {name}", "--text")


def test_a_name_needs_most_of_the_command_s_speech():
    def turns(*parts):
        return [{"speaker": name, "start": 0, "end": seconds, "confidence": 0.9} for name, seconds in parts]

    assert main_speaker(turns(("Ada", 1), (None, 1.5), ("Ada", 1))) == ("Ada", pytest.approx(0.9))
    assert main_speaker(turns(("Ada", 1), (None, 2)))[0] is None
    assert main_speaker(turns(("Ada", 1), ("Ben", 1)))[0] is None
