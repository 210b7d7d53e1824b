"""Records the commands that pass through the proxy, for an enrolment."""

import numpy as np

from talkwire.client.blocking import Client
from talkwire.errors import TalkwireError
from talkwire.frames import Block, Event, Floats, Format
from talkwire.protocol import ENROL_RATE
from talkwire.sourced_audio import SourcedAudio
from talkwire_nodes.audio.files import to_pcm16
from talkwire_nodes.audio.samples import recording
from talkwire_nodes.speaker.store.inspection import Unusable, inspect
from talkwire_tools.bridges.wyoming.command import STREAM
from talkwire_tools.bridges.wyoming.main_voice import main_voice
from talkwire_tools.terminal import note
from talkwire_tools.transcripts import main_speaker

PATIENCE_S = 120
"""For each command. An enrolment that was forgotten must not take whoever talks next."""


def record_commands(client: Client, name: str, wanted_s: float, force: bool) -> list[SourcedAudio]:
    """A clip of each command's main voice, until there is enough speech. Others' commands are left out."""
    clips, heard_s = [], 0.0
    while heard_s < wanted_s:
        samples, turns = _next_command(client, f"{heard_s:.0f} of {wanted_s:g} s so far; say a long sentence")
        speaker, _ = main_speaker(turns)
        try:
            if speaker not in (None, name) and not force:
                raise Unusable(f"it sounds like {speaker}; if it was {name}, try again or add --force")
            heard_s += inspect("standard", samples, force).speech_s
            clips.append(SourcedAudio(samples, f"stream {STREAM}"))
        except Unusable as reason:
            note(f"left out a command, as {reason}")
    return clips


def _next_command(client: Client, prompt: str) -> tuple[Floats, list[Event]]:
    rate, turns = ENROL_RATE, []
    blocks: list[Block] = []
    with client.listen(STREAM, wait=True, receive="pcm16") as listener:
        note(f"{prompt} to the assistant")
        try:
            while (item := listener.get(PATIENCE_S)) is not None:
                if isinstance(item, Format):
                    rate = item.rate
                elif isinstance(item, Block):
                    blocks.append(item)
                elif item.get("final"):
                    turns.append(item)
        except TimeoutError:
            raise TalkwireError(
                f"no command came within {PATIENCE_S} s, so nothing was enrolled; check that the "
                "assistant's speech-to-text is the one whose name ends in 'with Talkwire'"
            ) from None
    pcm = np.zeros(blocks[-1].position + len(blocks[-1].data) if blocks else 0, np.int16)
    for position, data in blocks:
        pcm[position : position + len(data)] = to_pcm16(data)
    pcm, turns = main_voice(turns, pcm, rate)
    return recording(pcm, rate), turns
