"""From 16 kHz audio to feature rows: each profile's stages, and the nodes that run them."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import msgspec
import numpy as np

from talkwire import node
from talkwire.frames import AUDIO, FEATURES, MARKED, Batch, Floats, Format
from talkwire_nodes.dsp import RATE
from talkwire_nodes.dsp.bandlimit import BandLimit
from talkwire_nodes.dsp.mfcc import Mfcc, Taper
from talkwire_nodes.jit.stage import Stage, StageNode
from talkwire_nodes.speaker.profiles import PROFILES, Detector, Profile, model_class
from talkwire_nodes.vad.energy import EnergyVad
from talkwire_nodes.vad.marker import Vad
from talkwire_nodes.vad.neural import NeuralVad

_DETECTORS: dict[str, Any] = {"energy": EnergyVad, "neural": NeuralVad}
BLOCK = 1 << 16  # samples: every stage's output stays in the cache for the next


class WideBand(Stage):
    """Stands in for the band-limit in profiles that use the whole band."""

    def __init__(self) -> None:
        super().__init__(0, 1)

    def step(self, batch: Batch, last: bool = False) -> Batch:
        positions = self.integers[batch.streams, 0]
        self.integers[batch.streams, 0] = positions + batch.bounds[1:] - batch.bounds[:-1]
        return batch._replace(positions=positions)


class _ProfileSettings(node.Settings, frozen=True):
    profile: Profile = "standard"
    """The speaker profile whose defaults apply. The command line fills it in from the speaker store."""

    def overrides(self) -> dict[str, Any]:
        values = msgspec.structs.asdict(self)
        return {key: value for key, value in values.items() if key != "profile" and value is not None}


class _FrontEndNode(StageNode):
    inputs: ClassVar[Mapping[str, Format]] = {"audio": AUDIO.at(RATE)}

    @classmethod
    def formats(cls, settings: Any, source: Format) -> Mapping[str, Format]:
        return cls.outputs


class BandLimitNode(_FrontEndNode):
    """Keeps the telephone band for the `paper` profile, or any band that is set. Otherwise passes all."""

    class Settings(_ProfileSettings, frozen=True):
        low_hz: float | None = None
        """The lower edge, 300 unless set. 0 makes a low-pass filter."""
        high_hz: float | None = None
        """The upper edge, 3200 unless set. 8000 makes a high-pass filter."""
        taps: int | None = None
        """The length of the filter: odd, and 101 unless set. Half as many samples are held back."""

        def __post_init__(self) -> None:
            BandLimitNode.build(self)

    outputs = {"audio": AUDIO.at(RATE)}

    @classmethod
    def build(cls, settings: Any) -> Stage:
        overrides = settings.overrides()
        return BandLimit(**overrides) if overrides or PROFILES[settings.profile].band_limited else WideBand()

    def process(self, port: str, batch: Batch) -> None:
        self.emit("audio", batch if isinstance(self.stage, WideBand) else self.stage.step(batch))


class VadNode(_FrontEndNode):
    """Marks each sample as speech, as the padding of an utterance, or as neither."""

    class Settings(_ProfileSettings, frozen=True):
        detector: Detector | None = None
        """Unless set, `energy` for the `paper` profile and `neural` for the others."""
        pre_roll_s: float | None = None
        """How long before speech an utterance begins: 0.05 unless set, at most 0.5. It adds to the delay."""
        hangover_s: float | None = None
        """The pause that ends an utterance: unless set, 0.4 for `neural` and 0.3 for `energy`."""
        threshold: float | None = None
        """`neural` only: the probability of speech from which an utterance opens, 0.5 unless set."""
        margin_db: float | None = None
        """`energy` only: how far speech stands above the noise floor, 9 unless set."""
        range_db: float | None = None
        """`energy` only: how far below the recent peak speech may lie, 30 unless set."""

        def __post_init__(self) -> None:
            VadNode.build(self)

    outputs = {"marked": MARKED.at(RATE)}

    @classmethod
    def build(cls, settings: Any) -> Vad:
        overrides = settings.overrides()
        detector = overrides.pop("detector", PROFILES[settings.profile].detector)
        if foreign := overrides.keys() & (
            {"threshold"} if detector == "energy" else {"margin_db", "range_db"}
        ):
            raise ValueError(f"the {detector} detector has no {min(foreign)}")
        return _DETECTORS[detector](**overrides)


class MfccNode(_FrontEndNode):
    """Gives the features that the profile's scorer needs; or, if any other key is set, plain MFCCs."""

    class Settings(_ProfileSettings, frozen=True):
        coefficients: int | None = None
        """How many coefficients a row holds, 16 unless set."""
        first: int | None = None
        """The number of the first coefficient, 1 unless set. Number 0 is the level."""
        window: int | None = None
        """Samples in a frame, 512 unless set."""
        hop: int | None = None
        """Samples from one frame to the next, 256 unless set."""
        taper: Taper | None = None
        """The window function, `hann` unless set."""
        bands: int | None = None
        """The number of mel bands, 40 unless set."""
        low_hz: float | None = None
        """Where the lowest band begins, 0 unless set."""
        high_hz: float | None = None
        """Where the highest band ends, 8000 unless set."""

        def __post_init__(self) -> None:
            Mfcc(**self.overrides())

    inputs = {"marked": MARKED.at(RATE)}
    outputs = {"features": FEATURES.at(RATE)}

    @classmethod
    def formats(cls, settings: Any, source: Format) -> Mapping[str, Format]:
        """`detail["profile"]` names the profile that can score these features, or is None."""
        if overrides := settings.overrides():
            return {"features": FEATURES.at(RATE, hop=Mfcc(**overrides).hop, profile=None)}
        return {
            "features": FEATURES.at(RATE, hop=model_class(settings.profile).hop, profile=settings.profile)
        }

    @classmethod
    def build(cls, settings: Any) -> Stage:
        overrides = settings.overrides()
        return Mfcc(**overrides) if overrides else model_class(settings.profile).features()


@functools.cache
def _defaults(kind: type[StageNode], profile: Profile) -> Any:
    """Kept, since settings check themselves by building a stage, which a short clip would pay for."""
    return kind.Settings(profile=profile)


def _marking_stages(profile: Profile) -> list[Stage]:
    return [kind.build(_defaults(kind, profile)) for kind in (BandLimitNode, VadNode)]


def stages(profile: Profile) -> list[Stage]:
    """New stages for band-limit, VAD and features, as the profile's graph runs them."""
    return [*_marking_stages(profile), model_class(profile).features()]


def mark(profile: Profile, samples: Floats) -> Floats:
    """A whole 16 kHz clip as marked audio, after the profile's band-limit."""
    return _through(_marking_stages(profile), samples)


def extract(profile: Profile, samples: Floats) -> Floats:
    """The feature rows of a whole 16 kHz clip. Column 0 is the mark, which is 2 for speech."""
    return _through(stages(profile), samples)


def step(chain: Sequence[Stage], batch: Batch, last: bool) -> Batch:
    """One batch through each stage in turn."""
    for stage in chain:
        batch = stage.step(batch, last)
    return batch


def run(chain: Sequence[Stage], blocks: Iterable[Floats]) -> Iterator[tuple[Floats, Floats]]:
    """One stream of finite samples through new stages. Gives each piece, and what came out after it."""
    for samples, last in _with_last(blocks):
        yield samples, step(chain, Batch.one(0, 0, samples), last).data


def pieces(samples: Floats) -> list[Floats]:
    """No more than `BLOCK` at a time."""
    return [samples[begin : begin + BLOCK] for begin in range(0, len(samples), BLOCK)]


def _with_last(blocks: Iterable[Floats]) -> Iterator[tuple[Floats, bool]]:
    held = None
    for block in blocks:
        for piece in pieces(np.require(block, np.float32, ["C", "W"])):
            if held is not None:
                yield held, False
            held = piece
        if len(block) and held is not None:
            held = held.copy()  # the caller may reuse its buffer
    yield np.empty(0, np.float32) if held is None else held, True


def _through(chain: Sequence[Stage], samples: Floats) -> Floats:
    return np.concatenate([output for _, output in run(chain, [WideBand().process(samples)])])
