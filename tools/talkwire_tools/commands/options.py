"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Speakers = Annotated[
    Path | None, Option("--speakers", metavar="FILE", help="Speaker store. Default: in your data folder.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object a line.")]
Force = Annotated[bool, Option("--force", help="Replace an output file that exists.")]
Connect = Annotated[str | None, Option("--connect", metavar="URL", help="The daemon, as tcp://HOST:PORT.")]
Key = Annotated[Path | None, Option("--key", metavar="FILE", help="Key from `keygen`. Default: your own.")]
Device = Annotated[str | None, Option("--device", metavar="NAME", help="Name or number from `devices`.")]
Channel = Annotated[
    int | None, Option("--channel", min=1, metavar="N", help="Use only this channel, from 1.")
]
RawRate = Annotated[
    int | None,
    Option("--rate", metavar="HZ", help="Input with no header is 16-bit little-endian mono at this rate."),
]
Realtime = Annotated[bool, Option("--realtime", help="Go at the pace of a microphone.")]
Set = Annotated[
    list[str] | None, Option("--set", metavar="NODE.KEY=VALUE", help="Change a setting of the config.")
]
Bitrate = Annotated[
    float | None, Option("--bitrate", min=12, max=64, metavar="KBPS", help="Send it coded, not as PCM.")
]
