"""The standard codec beside G.726, G.722 and libopus: quality, loss, and what its parts earn."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from pystoi import stoi

from bench.codec.ablation import ablation
from bench.codec.measures import evaluation_clips, perceived, segsnr
from bench.codec.peers import Opus, g722, g726, opus_version
from bench.report import against, publish, table
from talkwire.frames import Floats
from talkwire_nodes.codec import Decoder, Encoder

Loss = Callable[[list[bytes]], list[Any]]
RoundTrip = Callable[..., tuple[Floats, int]]
"""From a clip to what is decoded, in time with it, and the bytes spent."""
_PATTERNS = 3


def talkwire(clip: Floats, rate: int, bitrate: int, lose: Loss = list, **settings: Any) -> tuple[Floats, int]:
    encoder = Encoder(rate, bitrate, **settings)
    packets = encoder.process(clip) + encoder.flush()
    return Decoder(rate).process(lose(packets))[: len(clip)], sum(map(len, packets))


def opus(clip: Floats, rate: int, bitrate: int, lose: Loss = list, frame_ms: int = 10) -> tuple[Floats, int]:
    codec = Opus(rate, bitrate, frame_ms)
    packets = codec.encode(np.pad(clip, (0, codec.frame)))  # one more, not counted, brings out the end
    return codec.decode(lose(packets))[codec.lookahead :][: len(clip)], sum(map(len, packets[:-1]))


def row(rate: int, name: str, code: RoundTrip, pesq_target: float = 0, snr_target: float = 0) -> list[str]:
    scores = []
    for clip in evaluation_clips(rate):
        decoded, size = code(clip)
        kbps = size / 125 / (len(clip) / rate)
        scores.append(
            (kbps, perceived(clip, decoded, rate), stoi(clip, decoded, rate), segsnr(clip, decoded))
        )
    kbps, pesq, intelligibility, snr = np.mean(scores, axis=0)
    error = np.std(scores, axis=0, ddof=1)[1] / np.sqrt(len(scores))
    return [
        f"{rate // 1000} kHz",
        name,
        f"{kbps:.2f}",
        against(pesq, pesq_target, digits=3) if pesq_target else f"{pesq:.3f}",
        f"{error:.3f}",
        f"{intelligibility:.3f}",
        against(snr, snr_target) if snr_target else f"{snr:.1f}",
    ]


def quality() -> str:
    def ours(rate: int, bitrate: int, *targets: float, **settings: Any) -> list[str]:
        name = f"**Talkwire** at {bitrate}" + "".join(f", {key} {value}" for key, value in settings.items())
        return row(rate, name, partial(talkwire, rate=rate, bitrate=bitrate, **settings), *targets)

    def peer(rate: int, bitrate: int, frame_ms: int) -> list[str]:
        code = partial(opus, rate=rate, bitrate=bitrate, frame_ms=frame_ms)
        return row(rate, f"Opus at {bitrate}, {frame_ms} ms", code)

    rows = [
        ours(8000, 12),
        peer(8000, 12, 10),
        ours(8000, 15),
        ours(8000, 16, 4.37),
        ours(8000, 16, effort=2),
        ours(8000, 16, effort=3),
        peer(8000, 16, 10),
        peer(8000, 16, 20),
        ours(8000, 24, 4.48),
        ours(8000, 24, 0, 27.4, tune="snr"),
        peer(8000, 24, 10),
        peer(8000, 24, 20),
        *(row(8000, f"G.726 at {bitrate}", partial(g726, bitrate=bitrate)) for bitrate in (16, 24, 32)),
        ours(16000, 32, 4.44),
        peer(16000, 32, 10),
        peer(16000, 32, 20),
        row(16000, "G.722 at 64", g722),
    ]
    header = (
        "audio",
        "codec, and kbit/s asked for",
        "kbit/s spent",
        "PESQ",
        "its standard error",
        "STOI",
        "SEGSNR, dB",
    )
    return f"{table(header, rows)}\n\nOpus is {opus_version()}."


def lose(packets: list[bytes], share: float, burst: int, seed: int) -> list[bytes | None]:
    """Loses about `share` of the packets, `burst` in a row."""
    starts = np.random.default_rng(seed).random(len(packets)) < share / burst
    lost = np.convolve(starts, np.ones(burst))
    return [None if lost[i] else packet for i, packet in enumerate(packets)]


def losses() -> str:
    clips, rows = evaluation_clips(8000) * _PATTERNS, []
    for share, burst in ((0.01, 1), (0.03, 1), (0.03, 4), (0.1, 1)):
        scores = [
            [
                perceived(
                    clip, code(clip, 8000, 16, partial(lose, share=share, burst=burst, seed=seed))[0], 8000
                )
                for code in (talkwire, opus)
            ]
            for seed, clip in enumerate(clips)
        ]
        ours, theirs = np.mean(scores, axis=0)
        behind = against(theirs - ours, 0.3, digits=2, at_most=True) if (share, burst) == (0.03, 1) else None
        name = f"{share * 100:.0f} %" + (f", in bursts of {10 * burst} ms" if burst > 1 else "")
        rows.append((name, f"{ours:.2f}", f"{theirs:.2f}", behind or f"{theirs - ours:.2f}"))
    return table(("packets lost", "Talkwire", "Opus", "Opus's lead"), rows)


if __name__ == "__main__":
    publish("codec.md", "codec_quality", quality())
    publish("codec.md", "codec_loss", losses())
    publish("codec.md", "codec_ablation", ablation())
