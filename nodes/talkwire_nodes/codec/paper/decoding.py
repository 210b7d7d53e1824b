"""The paper's decoder over many streams. After a loss it is silent, and waits for a recovery point."""

from talkwire_nodes.codec.coding import CONCEALED, EXACT, Coding
from talkwire_nodes.codec.compiled import Array, entry, f32, flag
from talkwire_nodes.codec.paper.adpcm import STATE, code_packet, configure, constants, forget

__all__ = ["DECODER", "constants", "decode_streams", "start"]
DECODER = STATE
start = configure


def is_recovery_point(coding: Coding, packet: bytes) -> bool:
    return len(packet) == coding.packet_samples * coding.bits // 8 + 1


@entry
def decode_streams(
    states: Array,
    streams: Array,
    bounds: Array,
    payload: Array,
    sizes: Array,
    samples: Array,
    ends: Array,
    flags: Array,
    works: Array,
) -> None:
    """Decode `bounds[i + 1] - bounds[i]` packets of stream i. A size of -1 marks a lost one."""
    taken = written = 0
    for i in range(len(streams)):
        state = states[streams[i]]
        for packet in range(bounds[i] - bounds[0], bounds[i + 1] - bounds[0]):
            spare = sizes[packet] - state.samples * state.bits // 8
            if spare == 1:
                forget(state)
            state.exact = spare == 1 or (spare == 0 and state.exact)
            if state.exact:
                code_packet(state, works[0], samples[written:], payload[taken:], flag(False))
            else:
                for n in range(state.samples):
                    samples[written + n] = state.last * f32(1 - (n + 1) / state.samples)
            flags[packet] = EXACT if state.exact else CONCEALED
            taken, written = taken + max(sizes[packet], 0), written + state.samples
            state.last = samples[written - 1]
        ends[i + 1] = written
