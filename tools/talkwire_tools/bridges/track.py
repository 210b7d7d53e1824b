"""One party's audio in a telephone call, kept in step with the clock."""

import time

from talkwire_tools.bridges.relay import Relay

TICK_S = 0.1
_QUIET_TICKS = 5
"""A track that has sent nothing for this many ticks is silent. A stall of the bridge itself is only one."""
_JITTER_S = 0.1
_LONGEST_JUMP_S = 10


class Track:
    """Phones and platforms send nothing for a party that is silent or on hold.

    Silence is put in its place, so that the last verdict does not wait for the hang-up, and the tracks of a
    call keep one clock. `rate` is 0 if only the audio will tell.
    """

    def __init__(self, relay: Relay, rate: int = 0) -> None:
        self.relay, self.rate = relay, rate
        self.time_s = 0.0
        self._stretch, self._sent_at, self._quiet_ticks = 1.0, time.monotonic(), 0

    def hear(self, pcm: bytes, at_s: float | None = None) -> None:
        """Takes whole 16-bit mono samples, which begin at `at_s` if the platform says when."""
        if at_s is not None and at_s - self.time_s > _JITTER_S:
            self._send_silence(at_s - self.time_s)
        self._send(pcm)
        self._quiet_ticks = 0

    def tick(self) -> bool:
        """To be called every `TICK_S`. Says whether the track is silent."""
        self._quiet_ticks += 1
        if (is_silent := self._quiet_ticks >= _QUIET_TICKS) and self.rate:
            self._send_silence(time.monotonic() - self._sent_at)
        return is_silent

    def correct_pace(self, bytes_per_s: float) -> None:
        """The audio is not what its rate says, and has had this many bytes in each second."""
        self._stretch = 2 * self.rate / bytes_per_s
        self.time_s *= self._stretch

    def _send_silence(self, seconds: float) -> None:
        self._send(bytes(2 * round(min(seconds, _LONGEST_JUMP_S) * self.rate / self._stretch)))

    def _send(self, pcm: bytes) -> None:
        self.relay.send(pcm, self.rate)
        self.time_s += len(pcm) / (2 * self.rate) * self._stretch
        self._sent_at = time.monotonic()
