"""`talkwire wyoming`, `talkwire enroll-satellite` and `talkwire audiosocket`."""

from contextlib import nullcontext
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from talkwire.errors import TalkwireError
from talkwire_tools.commands.options import Connect, Json, Key, Speakers
from talkwire_tools.terminal import note, result, result_json

_PRIVATE_PORT = 10390
"""Of the Wyoming proxy's own daemon, so that an enrolment can find it."""
Bind = Annotated[str, Option("--bind", metavar="URL", help="Where to listen, as tcp://HOST:PORT.")]
Allow = Annotated[
    list[str] | None,
    Option("--allow", metavar="ADDRESS", help="A peer or network to admit. Needed beyond loopback."),
]


def wyoming(
    upstream: Annotated[
        str, Option("--upstream", metavar="URL", help="The Wyoming recogniser, as tcp://HOST:PORT.")
    ],
    bind: Bind = "tcp://127.0.0.1:10310",
    allow: Allow = None,
    home_assistant: Annotated[
        str | None,
        Option("--home-assistant", metavar="URL", help="Set an entity there, at http://HOST:8123."),
    ] = None,
    token_file: Annotated[
        Path | None,
        Option("--token-file", metavar="FILE", help="Its access token. Default: $TALKWIRE_HA_TOKEN."),
    ] = None,
    entity: Annotated[
        str, Option("--entity", metavar="ID", help="The entity that holds the speaker's name.")
    ] = "sensor.talkwire_speaker",
    main_voice: Annotated[
        bool, Option("--main-voice", help="Send the recogniser only the main voice of a command.")
    ] = False,
    text: Annotated[
        str, Option("--text", metavar="FORM", help="Add the name, as in '{text} [{speaker}]'.")
    ] = "{text}",
    drop_strangers: Annotated[
        bool, Option("--drop-strangers", help="Give an empty transcript for an unknown voice.")
    ] = False,
    timeout: Annotated[
        float, Option("--timeout", min=0.1, metavar="S", help="How long the recogniser may take.")
    ] = 30,
    speakers: Speakers = None,
    connect: Connect = None,
    key: Key = None,
) -> None:
    """Name the speaker of each of Home Assistant's voice commands."""
    _require_wyoming()
    from talkwire_tools.bridges.server import Endpoint, host_and_port, serve
    from talkwire_tools.bridges.wyoming import Options, attend
    from talkwire_tools.bridges.wyoming.entity import SpeakerEntity
    from talkwire_tools.transcripts import TextForm

    if token_file and not home_assistant:
        raise TalkwireError("--token-file needs --home-assistant http://HOST:8123")
    endpoint, form = Endpoint(bind, allow or ()), TextForm(text, "--text")
    address = host_and_port(upstream, "--upstream")
    with SpeakerEntity(home_assistant, token_file, entity) if home_assistant else nullcontext() as sensor:
        options = Options(upstream, address, form, drop_strangers, main_voice, timeout, sensor)
        serve(endpoint, partial(attend, options), speakers, connect, key, _PRIVATE_PORT)


def enroll_satellite(
    name: Annotated[str, Argument(metavar="NAME", help="A new speaker, or one to add audio to.")],
    seconds: Annotated[
        float, Option("--seconds", min=4, max=120, metavar="S", help="How much speech to wait for.")
    ] = 15,
    replace: Annotated[bool, Option("--replace", help="Erase the speaker's earlier audio.")] = False,
    force: Annotated[
        bool, Option("--force", help="Take clipped or noisy audio, or what seems to be another person.")
    ] = False,
    connect: Annotated[
        str, Option("--connect", metavar="URL", help="The proxy's daemon. Default: its private one.")
    ] = f"tcp://127.0.0.1:{_PRIVATE_PORT}",
    key: Key = None,
    json: Json = False,
) -> None:
    """Teach Talkwire a voice from the next few commands that pass through `talkwire wyoming`."""
    _require_wyoming()
    from talkwire import Client
    from talkwire_nodes.speaker.store.enrol import checked_name
    from talkwire_tools.bridges.wyoming.enrolment import record_commands

    name = checked_name(name)
    with Client(connect, key=key) as client:
        client.speakers()  # a bad address or key shows before anybody has talked for nothing
        clips = record_commands(client, name, seconds, force)
        note("that is enough; enrolling")
        report = client.enroll(name, clips, replace=replace, force=force)
    for index, reason in report["skipped"]:
        note(f"skipped sentence {index + 1}: {reason}")
    if json:
        result_json(report)
    else:
        result(f"{name}: enrolled with {report['speech_s']:.1f} s of speech")


def _require_wyoming() -> None:
    if not find_spec("wyoming"):
        raise TalkwireError("this needs the wyoming library: pip install 'talkwire[wyoming]'")


def audiosocket(
    bind: Bind = "tcp://127.0.0.1:9092",
    allow: Allow = None,
    speakers: Speakers = None,
    connect: Connect = None,
    key: Key = None,
) -> None:
    """Name the callers that Asterisk sends, as one JSON event a line."""
    from talkwire_tools.bridges.audiosocket import session
    from talkwire_tools.bridges.server import Endpoint, serve

    serve(Endpoint(bind, allow or ()), session, speakers, connect, key)
