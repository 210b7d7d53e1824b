"""The codecs' speed through the library, beside libopus."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bench.codec.measures import evaluation_clips
from bench.codec.peers import Opus, opus_version
from bench.report import against, hardware, publish, table
from talkwire.frames import Batch, Floats
from talkwire_nodes.codec import Coding, Decoder, Encoder
from talkwire_nodes.codec.coding import EncoderSettings
from talkwire_nodes.codec.decoder import Decoders
from talkwire_nodes.codec.encoder import Encoders

_TURNS, _STREAMS = 5, 250
Ends = tuple[Callable[[Any], Any], Callable[[Any], Any]]
"""A fresh encoder's function and its decoder's."""


def talkwire(rate: int, **settings: Any) -> Ends:
    encoder = Encoder(rate, **settings)
    return encoder.process, Decoder(encoder.coding).process


def opus(rate: int, frame_ms: int) -> Ends:
    codec = Opus(rate, rate / 500, frame_ms)
    return codec.encode, codec.decode


def many_streams() -> Ends:
    encoders, decoders = Encoders(EncoderSettings()), Decoders("standard")
    for stream in range(_STREAMS):
        encoders.start(stream, 8000)
        decoders.start(stream, Coding(8000))
    return encoders.step, decoders.step


def batches(speech: Floats) -> list[Batch]:
    """20 ms of every stream at a time, each stream a different part of the speech."""
    blocks, streams = speech[: len(speech) // (160 * _STREAMS) * 160 * _STREAMS], np.arange(_STREAMS)
    turns = blocks.reshape(_STREAMS, -1, 160).swapaxes(0, 1)
    return [Batch(streams, 0 * streams, 160 * np.arange(_STREAMS + 1), turn.flatten()) for turn in turns]


def cpu_times(make: Callable[[], Ends], blocks: list[Any]) -> tuple[float, float]:
    encode, decode = make()
    began = time.process_time()
    coded = [encode(block) for block in blocks]
    between = time.process_time()
    for packets in coded:
        decode(packets)
    return between - began, time.process_time() - between


def main() -> None:
    narrow, wide = (np.concatenate(evaluation_clips(rate)) for rate in (8000, 16000))
    live, seconds = list(narrow.reshape(-1, 160)), len(narrow) / 8000
    works: dict[str, tuple[Callable[[], Ends], list[Any]]] = {
        "8 kHz": (partial(talkwire, 8000), [narrow]),
        "8 kHz, 20 ms a call": (partial(talkwire, 8000), live),
        f"8 kHz, 20 ms of {_STREAMS} streams a call": (many_streams, batches(narrow)),
        "8 kHz, effort 2": (partial(talkwire, 8000, effort=2), [narrow]),
        "8 kHz, effort 3": (partial(talkwire, 8000, effort=3), [narrow]),
        "16 kHz": (partial(talkwire, 16000), [wide]),
        "Opus, 8 kHz, 10 ms frames": (partial(opus, 8000, 10), [narrow]),
        "Opus, 8 kHz, 20 ms frames": (partial(opus, 8000, 20), [narrow]),
        "Opus, 16 kHz, 10 ms frames": (partial(opus, 16000, 10), [wide]),
        "Opus, 16 kHz, 20 ms frames": (partial(opus, 16000, 20), [wide]),
        "paper mode, committee with deltas": (partial(talkwire, 8000, mode="paper", delta=True), [narrow]),
    }
    turns = np.array([[cpu_times(*work) for work in works.values()] for _ in range(_TURNS)])
    times = dict(zip(works, turns.min(axis=0), strict=True))
    rows = []
    for name, (encoding, decoding) in times.items():
        speeds = [f"{seconds / spent:,.0f}" for spent in (encoding, decoding, encoding + decoding)]
        ratio = ""
        if name.startswith("paper"):
            speeds[:2] = (against(seconds / spent, 60, digits=0) for spent in (encoding, decoding))
        elif not name.startswith("Opus"):
            peer = min(
                sum(spent) for key, spent in times.items() if key.startswith(f"Opus, {name.split(',')[0]}")
            )
            lead = peer / (encoding + decoding)
            ratio = f"{lead:.1f}x" if "effort" in name else against(lead, 2, "x")
        rows.append((name, *speeds, ratio))
    publish(
        "performance.md",
        "codec_speed",
        f"""## Codec

Seconds of speech per CPU second on one core, through the library: {seconds:.0f} s of `codec/`, in one call
unless stated, at 16 kbit/s for 8 kHz and 32 for 16 kHz; the best of {_TURNS} turns taken in rotation. Opus is
{opus_version()} at its default complexity, called through ctypes a frame at a time. The ratio is of round
trips, against the faster of Opus's two frame sizes. Run `python -m bench codec_speed`; measured on
{hardware()}.

{table(("work", "encode", "decode", "round trip", "over Opus"), rows)}""",
    )


if __name__ == "__main__":
    main()
