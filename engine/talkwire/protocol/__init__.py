"""What clients and the daemon say to each other. docs/protocol.md is the specification."""

import hashlib
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta, Struct

from talkwire.frames import AUDIO, PACKETS, Event, Floats, Format
from talkwire.sourced_audio import MAX_SOURCE_CHARACTERS

VERSION = 1
DEFAULT_URL = "tcp://127.0.0.1:5710"
RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000, 88200, 96000, 176400, 192000)
ENROL_RATE = 16_000
MAX_MESSAGE_BYTES = 1 << 20
MAX_BLOCKS = 2048
MAX_NAME_CHARACTERS = 100
MAX_PACKET_BYTES = 255
MAX_PACKETS_PER_MESSAGE = 25
MAX_POSITION = 1 << 44
MAX_ENROL_S = 1200
MAX_CLIPS = 4096
PING_S = 1.0
EXPIRY_S = 10.0

Id = Annotated[int, Meta(ge=0, lt=1 << 32)]
Position = Annotated[int, Meta(ge=0, le=MAX_POSITION)]
Bitrate = Annotated[float, Meta(ge=12, le=64)]
Encoding = Literal["pcm16", "float32", "packets"]
Receive = Literal["pcm16", "packets", "as_sent"]
Rate = Annotated[int, Meta(ge=RATES[0], le=RATES[-1])]
Word = Annotated[str, Meta(max_length=32)]
Coding = Annotated[dict[Word, bool | int | Word | None], Meta(max_length=16)]
Confidence = Annotated[float, Meta(ge=0, le=1)]
Timestamp = Annotated[float, Meta(ge=0, le=1 << 36)]
WireBlock = tuple[Id, Position, bytes | list[bytes]]
ITEMS_PER_FRAME = {"pcm16": 2, "float32": 4, "packets": 1}
"""A block's data is bytes, of which a sample takes several, or a list in which a packet is a frame."""


class Message(Struct, tag=str.lower, omit_defaults=True):
    pass


class Request(Message, forbid_unknown_fields=True):
    pass


class Hello(Message):
    version: int


class Open(Request):
    id: Id
    rate: int
    encoding: Encoding = "pcm16"
    coding: Coding = {}
    name: str | None = None
    start: Position = 0
    live: bool = False
    receive: Receive | None = None
    bitrate: Bitrate | None = None
    token: Annotated[bytes, Meta(min_length=16, max_length=64)] | None = None


class Blocks(Request):
    blocks: Annotated[list[WireBlock], Meta(max_length=MAX_BLOCKS)]


class End(Request):
    id: Id


class Listen(Request):
    id: Id
    name: str
    receive: Receive | None = None
    bitrate: Bitrate | None = None
    wait: bool = False


class Heard(Request):
    id: Id
    samples: Annotated[int, Meta(ge=0)]


class Status(Request):
    id: Id


class Speakers(Request):
    id: Id


class Clip(Request):
    id: Id
    index: Annotated[int, Meta(ge=0, lt=MAX_CLIPS)]
    samples: bytes
    source: Annotated[str, Meta(max_length=MAX_SOURCE_CHARACTERS)] | None = None
    timestamp: Timestamp | None = None


class Enroll(Request):
    id: Id
    name: str
    replace: bool = False
    force: bool = False


class Identify(Request):
    id: Id
    threshold: Confidence | None = None


class Diarize(Request):
    id: Id
    voices: Annotated[int, Meta(ge=1)] | None = None
    threshold: Confidence | None = None


class Remove(Request):
    id: Id
    name: str


class Rename(Request):
    id: Id
    name: str
    to: str


class Clips(Request):
    id: Id
    name: str


class RemoveClip(Request, tag="remove_clip"):
    id: Id
    name: str
    clip: Id


class Merge(Request):
    id: Id
    name: str
    into: str
    force: bool = False


class Threshold(Request):
    id: Id


class SetThreshold(Request, tag="set_threshold"):
    id: Id
    threshold: Confidence | None


class Ping(Message):
    pass


class Bye(Message):
    pass


class Welcome(Message):
    version: int
    rights: list[str]


class Opened(Message):
    id: int
    window: int


class Listening(Message):
    id: int
    rate: Rate
    position: int
    serial: bytes
    live: bool


class Audio(Message):
    """The format of the blocks that follow."""

    id: int
    rate: Rate
    encoding: Literal["pcm16", "packets"]
    coding: Coding = {}


class Update(Message):
    blocks: list[tuple[int, Annotated[int, Meta(ge=0, le=4 * MAX_POSITION)], bytes | list[bytes]]] = []
    events: list[tuple[int, Event]] = []
    acks: list[tuple[int, int]] = []


class Recover(Message):
    id: int


class Reply(Message):
    id: int
    result: Any = None


class Refusal(Message, tag="refused"):
    code: str
    message: str
    id: int | None = None


ClipsRequest = Enroll | Identify | Diarize
"""Those that follow `Clip` messages with the same id."""
StoreRequest = (
    Speakers | ClipsRequest | Remove | Rename | Clips | RemoveClip | Merge | Threshold | SetThreshold
)
FromClient = Hello | Open | Blocks | End | Listen | Heard | Status | Clip | StoreRequest | Ping | Bye
FromDaemon = Welcome | Opened | Listening | Audio | Update | Recover | Reply | Refusal | Ping | Bye
encode = msgspec.msgpack.encode


def format_of(message: Open | Audio) -> Format:
    if message.encoding == "packets":
        return Format(PACKETS.kind, message.rate, message.coding)
    return AUDIO.at(message.rate)


def serial_of(token: bytes) -> bytes:
    """Tells listeners that a stream is the one they heard before, and not how to take it over."""
    return hashlib.sha256(token).digest()[:8]


def to_pcm16(samples: Floats) -> bytes:
    return np.clip(np.rint(samples * 32768), -32768, 32767).astype("<i2").tobytes()


def to_samples(data: bytes | bytearray, encoding: Encoding) -> Floats:
    if encoding == "pcm16":
        return np.frombuffer(data, "<i2") * np.float32(1 / 32768)
    return np.frombuffer(data, "<f4").astype(np.float32)
