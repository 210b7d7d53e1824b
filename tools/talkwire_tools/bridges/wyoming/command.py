"""One spoken command, as the daemon hears it."""

from collections import defaultdict
from itertools import compress

import numpy as np

from talkwire.client.asynchronous import AsyncClient
from talkwire.errors import Refused, TalkwireError
from talkwire.frames import Event
from talkwire_nodes.speaker.foreground import PIECE_S, foreground_power, is_foreground
from talkwire_tools.bridges.relay import Relay
from talkwire_tools.bridges.wyoming.main_voice import main_voice
from talkwire_tools.transcripts import main_speaker

STREAM = "assistant"
"""What the daemon calls a command, unless another is under way."""
MAX_HELD_BYTES = 1 << 22


class Command:
    """With `hold`, it keeps the audio for `main_voice`."""

    def __init__(self, daemon: AsyncClient, hold: bool) -> None:
        self.relay = Relay(daemon, STREAM, self._hear, live=False, or_nameless=True)
        self.fault: TalkwireError | None = None
        self.rate = 16_000
        self._turns: list[Event] = []
        self._held = bytearray() if hold else None
        self._heard_s = 0.0
        self._energies: defaultdict[int, float] = defaultdict(float)
        """Of each piece of `PIECE_S`, by its number."""

    def send(self, pcm: bytes, rate: int) -> None:
        if self._held is not None:
            if len(self._held) + len(pcm) > MAX_HELD_BYTES or (self._held and rate != self.rate):
                raise Refused("client", f"--main-voice takes up to {MAX_HELD_BYTES} bytes, all at one rate")
            self._held += pcm
        self.rate = rate
        self.relay.send(pcm, rate)
        if rate > 0 and pcm:
            samples, size = np.frombuffer(pcm, "<i2"), 1 + rate // 50  # about 20 ms
            for part in np.split(samples, range(size, len(samples), size)):
                self._energies[int(self._heard_s / PIECE_S)] += float(part.var()) * len(part)
                self._heard_s += len(part) / rate

    def speaker(self) -> tuple[str | None, float]:
        return main_speaker(self._foreground())

    async def main_voice(self) -> bytes:
        """The audio with all other voices silenced, whose turns no longer count. All of it, after a fault."""
        await self.relay.end()
        samples = np.frombuffer(self._held or b"", "<i2")
        if not self.fault:
            samples, self._turns = main_voice(self._turns, samples, self.rate)
        return samples.tobytes()

    def _foreground(self) -> list[Event]:
        """The turns, less those of much fainter talkers."""
        spans = (range(int(turn["start"] / PIECE_S), 1 + int(turn["end"] / PIECE_S)) for turn in self._turns)
        pieces = [[self._energies[number] for number in span] for span in spans]
        if not pieces:
            return []
        loudest = foreground_power(np.concatenate(pieces))
        # Not a turn's loudest piece, since a turn may begin with the end of another's word.
        levels = [np.percentile(own, 70) for own in pieces]
        return list(compress(self._turns, is_foreground(levels, loudest)))

    def _hear(self, event: Event | TalkwireError) -> None:
        if isinstance(event, TalkwireError):
            self.fault = event
        elif event["type"] == "speaker" and event["final"]:
            self._turns.append(event)
