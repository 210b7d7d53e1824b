"""A Wyoming recogniser that runs openai/whisper-tiny, as the upstream of the proxy's test and benchmark.

Takes 16 kHz 16-bit mono. Prints its address on stdout once it is ready.
"""

import asyncio
import time

import numpy as np
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor
from transformers.utils import logging
from wyoming.asr import Transcript
from wyoming.audio import AudioChunk, AudioStop
from wyoming.event import async_read_event, async_write_event

MODEL = "openai/whisper-tiny"


class Recogniser:
    def __init__(self) -> None:
        self._processor = WhisperProcessor.from_pretrained(MODEL)
        self._model = WhisperForConditionalGeneration.from_pretrained(MODEL)

    def text(self, pcm: bytes) -> str:
        samples = np.frombuffer(pcm, "<i2") / np.float32(32768)
        features = self._processor(samples, sampling_rate=16_000, return_tensors="pt").input_features
        tokens = self._model.generate(features, language="en", task="transcribe", max_new_tokens=60)
        return self._processor.batch_decode(tokens, skip_special_tokens=True)[0]

    async def session(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """The transcript's context says how long recognition took."""
        pcm = bytearray()
        while event := await async_read_event(reader):
            if AudioChunk.is_type(event.type):
                pcm += AudioChunk.from_event(event).audio
            elif AudioStop.is_type(event.type):
                began = time.perf_counter()
                text = self.text(bytes(pcm))
                context = {"recognition_s": time.perf_counter() - began}
                await async_write_event(Transcript(text, context).event(), writer)
                break
        writer.close()


async def main() -> None:
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    torch.set_num_threads(1)
    server = await asyncio.start_server(Recogniser().session, "127.0.0.1", 0)
    print(f"ready at tcp://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
