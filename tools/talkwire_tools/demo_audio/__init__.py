"""Synthetic speech for the demo and the tests: our own sentences, made by tools/train/demo_audio.py.

Ada, Ben and Cleo are the `ljspeech`, `john` and `cori` voices of Piper (rhasspy/piper-voices).
"""

import json
from pathlib import Path
from typing import Any

ENROL = Path(__file__).with_name("enrol")
"""A folder for each speaker, as `enroll --from` takes."""
CONVERSATION = Path(__file__).with_name("conversation.opus")
GRAPH = Path(__file__).with_name("graph.toml")


def turns() -> list[dict[str, Any]]:
    """The conversation's script: `speaker`, `start` and `end` in seconds, and `text`."""
    return json.loads(Path(__file__).with_name("turns.json").read_text())
