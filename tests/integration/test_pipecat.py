"""In a real pipeline, with pipecat's own VAD, segmenting and aggregator. Only the recogniser is scripted."""

import asyncio
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("pipecat")
from pipecat.audio.vad.silero import SileroVADAnalyzer
from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMUserAggregator, LLMUserAggregatorParams
from pipecat.processors.filters.identity_filter import IdentityFilter
from pipecat.services.settings import STTSettings
from pipecat.services.stt_service import SegmentedSTTService
from pipecat.tests.utils import SleepFrame, run_test

from talkwire import Store
from talkwire_nodes.audio.files import to_pcm16
from talkwire_tools.pipecat import SpeakerTagger
from voices import line

MANUAL = (Path(__file__).parents[2] / "docs" / "pipecat.md").read_text()
STOP = frames.VADUserStoppedSpeakingFrame


class Recogniser(SegmentedSTTService):
    def __init__(self):
        super().__init__(settings=STTSettings(model=None, language=None), ttfs_p99_latency=0.5)

    async def run_stt(self, audio):
        yield frames.TranscriptionFrame("Hello [Ada].", "caller", "")


def audio(samples, rate=16000, channels=1):
    pcm = to_pcm16(samples).repeat(channels)
    parts = np.array_split(pcm.reshape(-1, channels), len(samples) * 50 // rate)
    return [frames.InputAudioRawFrame(part.tobytes(), rate, channels) for part in parts]


def as_spoken(*names):
    said = np.concatenate([np.pad(line(name), (0, 24000)) for name in names])
    return [item for frame in audio(said) for item in (frame, SleepFrame(0.02))]


def run(pipeline, sent):
    settings = {"pipeline_params": PipelineParams(audio_in_sample_rate=16000), "start_timeout": 60}
    return asyncio.run(run_test(pipeline, frames_to_send=sent, **settings))[0]


def aggregator(context, **settings):
    return LLMUserAggregator(
        context, params=LLMUserAggregatorParams(vad_analyzer=SileroVADAnalyzer(), **settings)
    )


def speakers(context):
    """The name before each transcription in the model's context, or "", with repeats taken as one."""
    names = re.findall(r"(?:\[(\w+)\] )?Hello \(Ada\)\.", " ".join(m["content"] for m in context.messages))
    return [name for name, before in zip(names, [None, *names], strict=False) if name != before]


def example(number, **names):
    exec(re.findall(r"^```py\n(.*?)^```", MANUAL, re.DOTALL | re.MULTILINE)[number], names)
    return names


def test_the_manual_s_pipeline_tells_the_model_who_said_each_turn(demo_store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(demo_store, "home.db")
    context, transport = LLMContext(), SimpleNamespace(input=IdentityFilter)
    parts = {"stt": Recogniser(), "user_aggregator": aggregator(context), "llm": IdentityFilter()}
    run(example(0, transport=transport, **parts)["pipeline"], as_spoken("Ada", "Ben", "Cleo", "Ada"))
    assert speakers(context) == ["Ada", "Ben", "", "Ada"]


def test_a_muted_stranger_neither_reaches_the_model_nor_interrupts(demo_store):
    def heard(*names):
        tagger = SpeakerTagger(Store(demo_store), mute_strangers=True, text="[{speaker}] {text}")
        user = aggregator(context := LLMContext(), user_turn_strategies=example(1)["strategies"])
        passed = run(Pipeline([Recogniser(), tagger, user]), as_spoken(*names))
        return speakers(context), any(isinstance(frame, frames.InterruptionFrame) for frame in passed)

    assert heard("Cleo") == ([], False)
    assert heard("Ada", "Cleo", "Ben") == (["Ada", "Ben"], True)


def tags(store, *script):
    """Of the transcriptions in a script of frames. A pause keeps audio from overtaking each."""
    sent = []
    for step in script:
        sent += step if isinstance(step, list) else [step, SleepFrame(1.5)]
    passed = run(SpeakerTagger(Store(store)), sent)
    texts = [frame for frame in passed if isinstance(frame, frames.TextFrame)]
    assert {(frame.text, frame.user_id) for frame in texts} == {(" [as said] ", "caller")}
    return [frame.metadata["speaker"] for frame in texts]


def final(**fields):
    return frames.TranscriptionFrame(" [as said] ", "caller", "", **fields)


def interim():
    return frames.InterimTranscriptionFrame(" [as said] ", "caller", "")


def test_a_streaming_service_s_transcriptions_are_named_in_mid_speech_at_any_rate(demo_store):
    ada, ben = (audio(line(name, 48000), 48000, 2) for name in ("Ada", "Ben"))
    script = (
        ada[:120],
        interim(),
        final(),
        ada[120:],
        [STOP()],
        ben[:25],
        interim(),
        ben[25:120],
        interim(),
        final(),
    )
    assert tags(demo_store, *script) == ["Ada", "Ada", None, "Ben", "Ben"]


def test_a_transcription_that_comes_after_the_next_speaker_does_not_get_that_name(demo_store):
    script = audio(line("Cleo")), [STOP()], audio(line("Ada")), [STOP()], final(), final(finalized=True)
    assert tags(demo_store, *script) == [None, "Ada"]


def test_the_last_name_does_not_outlast_a_failure(demo_store):
    unusable = frames.InputAudioRawFrame(bytes(64), 1, 1)
    assert tags(demo_store, audio(line("Ada")), [STOP()], final(), [unusable], final()) == ["Ada", None]
