"""`python -m arm.probe PART STORE` does one part of the work on this CPU, and prints the results as JSON."""

import hashlib
import json
import pkgutil
import platform
import re
import sys
from typing import Any

import numpy as np

from bench.report import ROOT
from talkwire import Decoder, Encoder, Store, identify, read_audio
from talkwire_nodes.codec import TwcReader
from talkwire_tools import demo_audio

VECTORS = ROOT / "tests" / "nodes" / "codec" / "vectors"
HOT_KERNELS = {
    "speaker": ("jit.dense:dense", "dsp.spectrum:band_rows", "dsp.resample:_convert"),
    "codec": ("codec.standard.trellis:search",),
}
_NEON_PRODUCT = re.compile(r"^\s*(fml[as]|fmul|[su]mull2?|[su]mlal2?|mul|mla|[su]dot)\s+v\d+\.", re.MULTILINE)


def _digest(samples: np.ndarray) -> str:
    return hashlib.sha256(samples.astype("<f4").tobytes()).hexdigest()


def speaker(store: str) -> dict[str, Any]:
    """The verdict on each turn of the demo's conversation."""
    model, talk = Store(store).model(), read_audio(demo_audio.CONVERSATION, 48_000)
    turns = (talk[round(48_000 * turn["start"]) : round(48_000 * turn["end"])] for turn in demo_audio.turns())
    return {"verdicts": [identify(model, turn, rate=48_000)._asdict() for turn in turns]}


def codec(_: str) -> dict[str, Any]:
    """The digest of each frozen vector, and packets that this CPU encoded, with their digest as decoded."""
    digests = {}
    for path in sorted(VECTORS.glob("*.twc")):
        with path.open("rb") as file:
            digests[path.name] = _digest(np.concatenate(list(TwcReader(file).blocks())))
    packets = Encoder(8000, 16).process(read_audio(demo_audio.CONVERSATION, 8000)[: 5 * 8000])
    coded = [packet.hex() for packet in packets]
    return {"vectors": digests, "packets": coded, "decoded": decoded_digest(coded)}


def decoded_digest(coded: list[str]) -> str:
    return _digest(Decoder(Encoder(8000, 16).coding).process([bytes.fromhex(packet) for packet in coded]))


def _neon_products(kernel: str) -> list[str]:
    """The vector multiplications in a kernel that this process has compiled."""
    return _NEON_PRODUCT.findall(
        "".join(pkgutil.resolve_name(f"talkwire_nodes.{kernel}").inspect_asm().values())
    )


PARTS = {"speaker": speaker, "codec": codec}

if __name__ == "__main__":
    part, store = sys.argv[1:]
    results = PARTS[part](store) | {"machine": platform.machine()}
    print(json.dumps(results | {"neon": {kernel: _neon_products(kernel) for kernel in HOT_KERNELS[part]}}))
