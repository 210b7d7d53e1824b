"""Recording a voice for enrolment."""

from contextlib import closing

import numpy as np

from talkwire.frames import Block, Format
from talkwire.sourced_audio import SourcedAudio
from talkwire_nodes.audio.capture import CaptureNode
from talkwire_nodes.dsp import RATE
from talkwire_nodes.dsp.framing import SPEECH
from talkwire_nodes.dsp.resample import Resampler
from talkwire_nodes.front_end import VadNode
from talkwire_nodes.speaker.store.enrol import ENOUGH_SPEECH_S
from talkwire_tools.terminal import note, progress

_PASSAGE = (
    "Every morning I walk past the bakery, and the smell of bread follows me up the hill.",
    "My neighbour keeps five yellow chickens, a noisy goose and a very patient dog.",
    "Would you measure the kitchen window before we choose the new curtains?",
    "The train to the coast leaves at a quarter past eight, unless the bridge is closed.",
    "Turn on the lights, play some quiet music, and set a timer for twenty minutes.",
)
_GIVE_UP_S = 10


def record_voice(device: str | None, channel: int | None, most_s: float) -> SourcedAudio:
    """Record until there is enough speech, or none has come for a while, or `most_s` have passed."""
    vad = VadNode.build(VadNode.Settings())
    vad.flush()  # the kernels compile before the device opens
    Resampler(RATE // 2, RATE).flush()
    capture = CaptureNode(CaptureNode.Settings(device=device, channel=channel))
    parts, heard, speech, last_speech = [np.empty(0, np.float32)], 0, 0, 0
    with closing(capture.read()) as items:
        form = next(items)
        assert isinstance(form, Format)
        resampler = Resampler(form.rate, RATE)
        note(f"recording: talk as you usually will for {ENOUGH_SPEECH_S:.0f} s, or read this aloud")
        for line in _PASSAGE:
            note(f"    {line}")
        with progress("speech so far") as advance:
            for block in items:
                assert isinstance(block, Block)
                parts.append(resampler.process(block.data))
                heard += len(parts[-1])
                if found := int(np.count_nonzero(vad.process(parts[-1])[:, 1] == SPEECH)):
                    speech, last_speech = speech + found, heard
                advance(speech, round(ENOUGH_SPEECH_S * RATE))
                gone_quiet = heard - last_speech >= _GIVE_UP_S * RATE
                if speech >= ENOUGH_SPEECH_S * RATE or gone_quiet or heard >= most_s * RATE:
                    break
    return SourcedAudio(np.concatenate(parts), "microphone" if device is None else f"microphone {device}")
