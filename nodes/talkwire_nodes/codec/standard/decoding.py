"""The standard decoder's steps for one packet, its concealment of losses, and the loop over streams."""

import bisect
import functools

import numpy as np

from talkwire_nodes.codec.coding import CONCEALED, CONVERGING, EXACT, MAX_SAMPLES, RATES, Coding
from talkwire_nodes.codec.compiled import Array, Record, entry, f32, flag, inner, record
from talkwire_nodes.codec.standard.model import HISTORY, KIND_TABLE, KINDS, MAX_ORDER, PITCH_TAPS, models
from talkwire_nodes.codec.standard.packet import PACKET, code_packet
from talkwire_nodes.codec.standard.pitch import PITCH, correlate, find_lag
from talkwire_nodes.codec.standard.range_coder import CODER, ROOM, begin
from talkwire_nodes.codec.standard.synthesis import (
    FILTERS,
    MEMORY,
    advance,
    expect_lsf,
    forget,
    next_noise,
    place_lsf,
    run_filters,
    set_lpc,
    set_pitch,
    synthesise,
)

DECODER = record(
    memory=MEMORY, lpc=("f4", MAX_ORDER), level="f4", lost="i8", model="i8", exact="?", begun="?"
)
"""`lpc` and `level`, the excitation's, are those of the last packet that came; `lost` have not come since."""
WORK = record(filters=FILTERS, packet=PACKET, pitch=PITCH, coder=CODER, guess=("f4", MAX_SAMPLES))


def constants() -> tuple[Array, Array]:
    return models(), np.zeros(1, WORK)


def start(state: Record, coding: Coding) -> None:
    state["model"] = RATES.index(coding.rate)


def is_recovery_point(coding: Coding, packet: bytes) -> bool:
    """The packet's first symbol says, and its first 15 bits decide that symbol."""
    head = bisect.bisect(_kind_table(coding.rate), int.from_bytes(packet[:2].ljust(2, b"\0")) >> 1) - 1
    return not packet or head // KINDS % 2 == 1


@functools.cache
def _kind_table(rate: int) -> list[int]:
    return models()[RATES.index(rate)]["tables"][KIND_TABLE].tolist()


@inner
def _conceal(model: Record, state: Record, work: Record) -> None:
    """Continue the last pitch period, with noise for what is not periodic, and fade both."""
    memory, filters = state.memory, work.filters
    start = HISTORY - model.samples
    filters.lag = find_lag(model, work.pitch, memory.output, start, f32(0))
    earlier = start - filters.lag
    energy = max(
        correlate(memory.output, start, start, model.samples),
        correlate(memory.output, earlier, earlier, model.samples),
    )
    likeness = max(correlate(memory.output, start, earlier, model.samples) / (energy + 1e-20), 0)
    for j in range(PITCH_TAPS):
        filters.taps[j] = 0
    gain = min(likeness * 1.2, 1.0)
    filters.taps[PITCH_TAPS // 2] = gain * 0.6 ** (state.lost * filters.lag / model.samples / 2)
    for k in range(MAX_ORDER):
        filters.lpc[k] = state.lpc[k] * 0.99 ** (k + 1)
    level = state.level * np.sqrt(3 * (1 - gain * gain)) * 0.6 ** min(state.lost + 1, 100)
    for n in range(model.samples):
        filters.excitation[n] = level * next_noise(memory)
    run_filters(model, memory, filters)


@inner
def _decode_packet(model: Record, state: Record, work: Record) -> None:
    memory, filters, packet = state.memory, work.filters, work.packet
    expect_lsf(model, memory, filters, packet.kind)
    for i in range(model.order):
        place_lsf(model, filters, i, packet.lsf[i])
    set_lpc(model, filters)
    set_pitch(model, packet, filters)
    synthesise(model, packet, memory, filters)
    energy = f32(0)
    for n in range(model.samples // 2, model.samples):
        energy += filters.excitation[n] ** 2
    state.level = np.sqrt(2 * energy / model.samples)
    for k in range(MAX_ORDER):
        state.lpc[k] = filters.lpc[k]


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
    models: Array,
    works: Array,
) -> None:
    """Decode `bounds[i + 1] - bounds[i]` packets of stream i. A size of -1 marks a lost one."""
    work, taken, written, packets = works[0], 0, 0, 0
    for i in range(len(streams)):
        state = states[streams[i]]
        model, memory = models[state.model], state.memory
        for _ in range(bounds[i], bounds[i + 1]):
            size, faded = sizes[packets], 0
            advance(memory, model.samples)
            if size > 0:
                for n in range(ROOM):
                    work.coder.bytes[n] = 0
                for n in range(size):
                    work.coder.bytes[n] = payload[taken + n]
                begin(work.coder, flag(True))
                code_packet(work.coder, model, work.packet)
            recovery = size == 0 or (size > 0 and work.packet.recovery != 0)
            if size < 0 or (recovery and state.begun and not state.exact):
                _conceal(model, state, work)
                faded = model.samples // 4 if recovery else 0
                for n in range(faded):
                    work.guess[n] = memory.output[HISTORY + n]
            if recovery:
                forget(memory)
                state.level = 0
            if size > 0:
                _decode_packet(model, state, work)
            state.exact, state.begun = recovery or (state.exact and size > 0), True
            state.lost = state.lost + 1 if size < 0 else 0
            flags[packets] = CONCEALED if size < 0 else EXACT if state.exact and not faded else CONVERGING
            for n in range(model.samples):
                samples[written + n] = memory.output[HISTORY + n]
            for n in range(faded):
                samples[written + n] += (work.guess[n] - samples[written + n]) * (faded - n) / (faded + 1)
            taken, written, packets = taken + max(size, 0), written + model.samples, packets + 1
        ends[i + 1] = written
