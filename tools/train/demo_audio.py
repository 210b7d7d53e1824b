"""Speak the demo's sentences with three Piper voices: `python -m train.demo_audio`, with piper-tts installed.

The synthesiser draws its own noise, so each run gives slightly different audio.
"""

import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from piper import PiperVoice

from talkwire.frames import Floats
from talkwire_nodes.audio.files import AudioWriter
from talkwire_nodes.dsp import RATE
from talkwire_nodes.dsp.resample import Resampler

FOLDER = Path(__file__).resolve().parents[1] / "talkwire_tools" / "demo_audio"
VOICES = {
    "Ada": "en/en_US/ljspeech/medium/en_US-ljspeech-medium",
    "Ben": "en/en_US/john/medium/en_US-john-medium",
    "Cleo": "en/en_GB/cori/high/en_GB-cori-high",
}
ENROLMENT = (
    "Every morning I walk past the bakery, and the smell of fresh bread follows me up the hill.",
    "My neighbour keeps five yellow chickens, a noisy goose, and a very patient dog.",
    "Would you measure the kitchen window before we choose the new curtains?",
    "The train to the coast leaves at a quarter past eight, unless the bridge is closed.",
    "Thick fog usually covers the harbour in June, though the children enjoy it.",
    "Just put the vegetables in the oven, and join us outside when you are ready.",
)
CONVERSATION = (
    ("Ada", "Good evening. Turn on the lights in the living room, please."),
    ("Ben", "And play some quiet music while I finish cooking dinner."),
    ("Cleo", "Has anybody seen my blue umbrella? I left it by the door."),
    ("Ben", "I think it is still in the car, under the back seat."),
    ("Ada", "Remind me to call the dentist tomorrow at nine."),
    ("Cleo", "Then set a timer for twenty minutes, and lock the front gate."),
)
PAUSE = np.zeros(round(0.7 * RATE), np.float32)


def _load(path: str) -> PiperVoice:
    model, config = (hf_hub_download("rhasspy/piper-voices", path + end) for end in (".onnx", ".onnx.json"))
    return PiperVoice.load(model, config)


def _speak(voice: PiperVoice, text: str) -> Floats:
    samples = np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(text)])
    return Resampler(voice.config.sample_rate, RATE)(0.5 * samples)


def _save(path: Path, parts: list[Floats]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    samples = np.concatenate(parts)
    room_noise = np.random.default_rng(0).normal(0, 3e-4, len(samples)).astype(np.float32)
    with AudioWriter(path, RATE, force=True) as writer:
        writer.write(samples + room_noise)


def main() -> None:
    voices = {name: _load(path) for name, path in VOICES.items()}
    for name, voice in voices.items():
        parts = [part for text in ENROLMENT for part in (PAUSE[: RATE // 4], _speak(voice, text))]
        _save(FOLDER / "enrol" / name / "sentences.opus", parts)
    parts, turns = [PAUSE], []
    for name, text in CONVERSATION:
        start, speech = sum(map(len, parts)), _speak(voices[name], text)
        turns.append(
            {"speaker": name, "start": start / RATE, "end": (start + len(speech)) / RATE, "text": text}
        )
        parts += [speech, PAUSE]
    _save(FOLDER / "conversation.opus", parts)
    (FOLDER / "turns.json").write_text(json.dumps(turns, indent=1) + "\n")


if __name__ == "__main__":
    main()
