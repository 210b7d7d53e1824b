"""What a decoder must be told about a stream, and what an encoder may be asked for."""

from typing import Annotated, Any, Literal, TypeVar

import msgspec
import numpy as np

from talkwire import node
from talkwire.errors import TalkwireError
from talkwire.frames import PACKETS, Format

RATES = (8000, 16000)
PACKETS_PER_SECOND = 100
MAX_SAMPLES = RATES[-1] // PACKETS_PER_SECOND
MAX_BYTES = 255
MIN_BITRATE, MAX_BITRATE = 12, 64
MODES = ("standard", "paper")
PREDICTORS: tuple["Predictor", ...] = ("rbf1", "rbf2", "committee", "lpc")
VERSION = 1

EXACT, CONVERGING, CONCEALED = 0, 1, 2
"""A decoded packet is what the encoder meant, bit for bit; near it, after a loss; or made up."""

Mode = Literal["standard", "paper"]
Tune = Literal["perceived", "snr"]
Predictor = Literal["rbf1", "rbf2", "committee", "lpc"]
Bits = Annotated[int, msgspec.Meta(ge=2, le=5)]
Struct = TypeVar("Struct")
_ALLOWED = {
    "bitrate": f"from {MIN_BITRATE} to {MAX_BITRATE} (kbit/s)",
    "mode": " or ".join(MODES),
    "tune": "perceived or snr",
    "effort": "1, 2 or 3",
    "bits": "from 2 to 5",
    "predictor": f"one of {', '.join(PREDICTORS)}",
    "delta": "true or false",
}


def checked(kind: type[Struct], what: str, values: dict[str, Any]) -> Struct:
    plain = {key: value.item() if isinstance(value, np.generic) else value for key, value in values.items()}
    try:
        return msgspec.convert(plain, kind)
    except msgspec.ValidationError as error:
        key = str(error).rpartition("`$.")[2][:-1]
        cause = f"`{key}` must be {_ALLOWED[key]}, not {plain[key]!r:.30}" if key in _ALLOWED else error
        raise TalkwireError(f"{what}: {cause!s:.200}") from error


def check_rate(rate: object) -> None:
    if rate not in RATES:
        raise TalkwireError(f"the codec takes audio at 8000 or 16000 Hz, not {rate}; resample it first")


class Coding(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """All that a decoder needs besides the packets. Only the paper's mode has the last three fields."""

    rate: int
    mode: Mode = "standard"
    version: int = VERSION
    bits: Bits = 4
    predictor: Predictor = "committee"
    delta: bool = False

    @property
    def packet_samples(self) -> int:
        return self.rate // PACKETS_PER_SECOND

    @property
    def format(self) -> Format:
        detail: dict[str, Any] = {
            "packet_samples": self.packet_samples,
            "mode": self.mode,
            "version": self.version,
        }
        if self.mode == "paper":
            detail |= {"bits": self.bits, "predictor": self.predictor, "delta": self.delta}
        return PACKETS.at(self.rate, **detail)

    @classmethod
    def of(cls, source: Format) -> "Coding":
        """From a format that may have come from anywhere; TalkwireError if it cannot be decoded."""
        check_rate(source.rate)
        if (version := source.detail.get("version")) != VERSION:
            raise TalkwireError(
                f"the packets are of codec version {version!r:.20}, not {VERSION}; upgrade Talkwire"
            )
        fields = {key: value for key, value in source.detail.items() if key != "packet_samples"}
        coding = checked(cls, "the packets' format", fields | {"rate": source.rate})
        if coding.format.detail != source.detail or type(source.frame_samples) is not int:
            raise TalkwireError(f"the packets' format should be like {coding.format.detail}")
        return coding


class EncoderSettings(node.Settings, frozen=True):
    bitrate: Annotated[float, msgspec.Meta(ge=MIN_BITRATE, le=MAX_BITRATE)] | None = None
    """kbit/s, from 12 to 64, in the standard mode. By default 16 at 8 kHz and 32 at 16 kHz."""
    mode: Mode = "standard"
    """`standard`, or `paper` for the coding paper's codec."""
    tune: Tune = "perceived"
    """What the standard mode maximises: `perceived` quality or `snr`."""
    effort: Annotated[int, msgspec.Meta(ge=1, le=3)] = 1
    """From 1 to 3: how many ways of coding each packet the standard mode searches."""
    bits: Bits = 4
    """Bits a sample in the paper's mode, from 2 to 5."""
    predictor: Predictor = "committee"
    """The paper's predictor: `rbf1`, `rbf2`, `committee` or `lpc`."""
    delta: bool = False
    """Whether the paper's predictor is fed with deltas as well as samples."""

    def __post_init__(self) -> None:
        other = "paper" if self.mode == "standard" else "standard"
        owned = {"paper": ("bits", "predictor", "delta"), "standard": ("bitrate", "tune", "effort")}
        for field in msgspec.structs.fields(self):
            if field.name in owned[other] and getattr(self, field.name) != field.default:
                raise ValueError(
                    f"`{field.name}` is a setting of mode `{other}`, and the mode is `{self.mode}`"
                )

    def coding(self, rate: int) -> Coding:
        check_rate(rate)
        return Coding(int(rate), self.mode, VERSION, self.bits, self.predictor, self.delta)
