"""What the speaker tagger costs a pipecat pipeline."""

import asyncio
import time
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from loguru import logger
from pipecat.frames.frames import Frame, InputAudioRawFrame, TranscriptionFrame, VADUserStoppedSpeakingFrame
from pipecat.pipeline.pipeline import Pipeline
from pipecat.processors.filters.identity_filter import IdentityFilter
from pipecat.processors.frame_processor import FrameDirection, FrameProcessor
from pipecat.tests.utils import SleepFrame, run_test

from bench.report import hardware, publish, table
from talkwire_nodes.audio.files import read_audio, to_pcm16
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.store import Store
from talkwire_tools import demo_audio
from talkwire_tools.pipecat import SpeakerTagger
from talkwire_tools.recordings import Recordings, by_speaker

FRAME_S = 0.02


class Clock(FrameProcessor):
    """Notes when each transcription passes."""

    def __init__(self) -> None:
        super().__init__()
        self.times: list[float] = []

    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        await super().process_frame(frame, direction)
        if isinstance(frame, TranscriptionFrame):
            self.times.append(time.perf_counter())
        await self.push_frame(frame, direction)


def measure(processor: FrameProcessor) -> list[str]:
    pcm, size = to_pcm16(read_audio(demo_audio.CONVERSATION, RATE)), round(FRAME_S * RATE)
    ends = {round((turn["end"] + 0.2) / FRAME_S) for turn in demo_audio.turns()}
    frames: list[Frame] = []
    for index in range(len(pcm) // size):
        frames.append(InputAudioRawFrame(pcm[index * size : (index + 1) * size].tobytes(), RATE, 1))
        if index in ends:
            frames += [VADUserStoppedSpeakingFrame(), TranscriptionFrame("words", "", "")]
        frames.append(SleepFrame(FRAME_S))
    before, after, began = Clock(), Clock(), time.process_time()
    asyncio.run(run_test(Pipeline([before, processor, after]), frames_to_send=frames, start_timeout=60))
    load, delays = (time.process_time() - began) * RATE / len(pcm), np.subtract(after.times, before.times)
    return [f"{100 * load:.1f} %", f"{1000 * np.median(delays):.1f} ms", f"{1000 * delays.max():.1f} ms"]


def main() -> None:
    logger.remove()
    with TemporaryDirectory() as folder:
        store = Store(Path(folder) / "speakers.db")
        store.enroll(Recordings(by_speaker(demo_audio.ENROL)))
        asyncio.run(run_test(IdentityFilter(), frames_to_send=[], start_timeout=60))  # pipecat's late imports
        rows = [
            ["one that only passes frames on", *measure(IdentityFilter())],
            ["`SpeakerTagger`", *measure(SpeakerTagger(store))],
        ]
    header = ["processor", "whole pipeline's share of a core", "delay, median", "worst"]
    versions = f"{hardware()}, pipecat {metadata.version('pipecat-ai')}."
    publish("pipecat.md", "pipecat_cost", f"{table(header, rows)}\n\n{versions}")


if __name__ == "__main__":
    main()
