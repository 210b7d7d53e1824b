"""Makes the codec's frozen test vectors: `python -m train.codec.vectors FOLDER`. Run it once for a version.

Each is a .twc file of the demo's synthetic speech, noise and a square wave, with the SHA-256 of its samples.
"""

import hashlib
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

from talkwire.frames import Floats
from talkwire_nodes.audio.files import read_audio
from talkwire_nodes.codec import Coding, Encoder, TwcReader, TwcWriter
from talkwire_nodes.codec.coding import PREDICTORS, RATES
from talkwire_nodes.codec.pages import Page
from talkwire_tools import demo_audio


def signal(rate: int, speech_s: float, pause_s: float) -> Floats:
    rng, start = np.random.default_rng(0), int(demo_audio.turns()[0]["start"] * rate)
    parts = (
        read_audio(demo_audio.CONVERSATION, rate)[start : start + int(speech_s * rate)],
        np.zeros(rate // 30),
        rng.normal(0, 3e-4, int(pause_s * rate)),
        np.sign(np.sin(np.arange(1, rate // 10) / 7)),
        rng.uniform(-1, 1, rate // 20),
    )
    return np.concatenate(parts, dtype=np.float32)


def main(folder: Path) -> None:
    vectors: dict[str, tuple[int, dict[str, Any]]] = {
        f"standard-{rate // 1000}k-{bitrate}": (rate, {"bitrate": bitrate})
        for rate, bitrate in ((8000, 12), (8000, 16), (8000, 64), (16000, 32))
    }
    for i, predictor in enumerate(PREDICTORS):
        for delta in (False, True):
            settings: dict[str, Any] = {
                "mode": "paper",
                "predictor": predictor,
                "delta": delta,
                "bits": 2 + (i + 2 * delta) % 4,
            }
            vectors[f"paper-{predictor}{'-delta' * delta}"] = (RATES[i == 1 and delta], settings)
    for name, (rate, settings) in vectors.items():
        with (folder / f"{name}.twc").open("xb") as file:
            writer = TwcWriter(file, Encoder(rate, **settings))
            writer.write(signal(rate, 0.3, 0.05) if "mode" in settings else signal(rate, 1.3, 0.8))
            writer.close()
    rng = np.random.default_rng(0)
    for rate in RATES:  # any bytes are a packet; these reach the escapes and the limits
        packets = [b"", *(rng.bytes(int(rng.integers(30))) + b"\xff" * (i % 3 * 20) for i in range(60))]
        packets += [b"\xff" * 255, b"\x80" + b"\xff" * 254]
        page = Page(Coding(rate), 0, len(packets) * rate // 100, packets, True)
        (folder / f"standard-{rate // 1000}k-arbitrary.twc").write_bytes(bytes(page))
    digests = {}
    for path in sorted(folder.glob("*.twc")):
        with path.open("rb") as source:
            samples = np.concatenate(list(TwcReader(source).blocks()))
        digests[path.name] = hashlib.sha256(samples.astype("<f4").tobytes()).hexdigest()
    (folder / "sha256.json").write_text(json.dumps(digests, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
