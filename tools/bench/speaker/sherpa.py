"""The `sherpa-onnx` package with CAM++ and Silero: the peer for the speed of identification."""

import importlib.util
from pathlib import Path

import numpy as np
import sherpa_onnx

from talkwire.frames import Floats

METHOD = (
    "The peer is `sherpa-onnx` on one thread: Silero finds the speech, CAM++ hears it in windows of about "
    "3 s or 6 s, whichever is faster, and the package searches the speakers."
)
WINDOWS_S = (3, 6)
"""Shorter ones and longer ones were slower."""
_RATE, _CHUNK = 16_000, 4096


class Sherpa:
    """Its speakers' embeddings are random, since only its time counts."""

    def __init__(self, campplus: Path, speakers: int, window_s: float = WINDOWS_S[0]) -> None:
        self._window = window_s * _RATE
        package = importlib.util.find_spec("silero_vad")  # to import it would load PyTorch
        if not (package and package.origin):
            raise SystemExit("Silero comes from `make peers`")
        silero = sherpa_onnx.SileroVadModelConfig(str(Path(package.origin).parent / "data/silero_vad.onnx"))
        self._vad = sherpa_onnx.VoiceActivityDetector(sherpa_onnx.VadModelConfig(silero))
        config = sherpa_onnx.SpeakerEmbeddingExtractorConfig(str(campplus))
        self._extractor = sherpa_onnx.SpeakerEmbeddingExtractor(config)
        self._speakers = sherpa_onnx.SpeakerEmbeddingManager(self._extractor.dim)
        for name, row in enumerate(np.random.default_rng(0).standard_normal((speakers, self._extractor.dim))):
            self._speakers.add(str(name), row.tolist())

    def identify(self, samples: Floats) -> str | None:
        """None if it finds no speech."""
        vad, embeddings = self._vad, []
        vad.reset()
        for begin in range(0, len(samples), _CHUNK):
            vad.accept_waveform(samples[begin : begin + _CHUNK].tolist())
            if begin + _CHUNK >= len(samples):
                vad.flush()
            while not vad.empty():
                embeddings += self._embeddings(vad.front.samples)
                vad.pop()
        return self._speakers.search(np.mean(embeddings, 0).tolist(), -1) if embeddings else None

    def _embeddings(self, speech: list[float]) -> list[list[float]]:
        count, embeddings = max(1, round(len(speech) / self._window)), []
        for index in range(count):
            stream = self._extractor.create_stream()
            stream.accept_waveform(
                _RATE, speech[index * len(speech) // count : (index + 1) * len(speech) // count]
            )
            stream.input_finished()
            embeddings.append(self._extractor.compute(stream))
        return embeddings
