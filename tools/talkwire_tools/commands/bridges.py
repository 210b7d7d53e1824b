"""`talkwire wyoming` and `talkwire audiosocket`."""

from importlib.util import find_spec
from typing import Annotated

from typer import Option

from talkwire.errors import TalkwireError
from talkwire_tools.commands.options import Connect, Key, Speakers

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
    if not find_spec("wyoming"):
        raise TalkwireError("this needs the wyoming library: pip install 'talkwire[wyoming]'")
    from talkwire_tools.bridges.server import Endpoint, serve
    from talkwire_tools.bridges.wyoming import Proxy

    endpoint, proxy = Endpoint(bind, allow or ()), Proxy(upstream, text, drop_strangers, timeout)
    serve(endpoint, proxy.session, speakers, connect, key)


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
