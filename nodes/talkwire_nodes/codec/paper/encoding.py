"""The paper's encoder over many streams. A recovery point is a packet with one more byte, which is zero."""

from talkwire_nodes.codec.coding import Coding, EncoderSettings
from talkwire_nodes.codec.compiled import Array, Record, entry, flag
from talkwire_nodes.codec.paper.adpcm import STATE, code_packet, configure, constants, forget

__all__ = ["ENCODER", "constants", "encode_streams", "start"]
ENCODER = STATE
_RECOVERY_PACKETS = 1000


def start(state: Record, coding: Coding, settings: EncoderSettings, bitrate: float | None) -> None:
    configure(state, coding)


@entry
def encode_streams(
    states: Array, streams: Array, bounds: Array, samples: Array, payload: Array, ends: Array, works: Array
) -> None:
    """Code packets `bounds[i]` to `bounds[i + 1]` of stream i, and leave in `samples` what they decode to."""
    taken = 0
    for i in range(len(streams)):
        state = states[streams[i]]
        for packet in range(bounds[i], bounds[i + 1]):
            end = ends[packet] + state.samples * state.bits // 8
            if state.recover or state.since_recovery == _RECOVERY_PACKETS:
                forget(state)
                payload[end], end = 0, end + 1
                state.recover, state.since_recovery = False, 0
            code_packet(state, works[0], samples[taken:], payload[ends[packet] :], flag(True))
            ends[packet + 1] = end
            taken += state.samples
            state.since_recovery += 1
