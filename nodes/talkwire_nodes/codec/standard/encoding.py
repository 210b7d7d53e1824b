"""The standard encoder's steps for one packet, and the loop over streams."""

import numpy as np

from talkwire_nodes.codec.coding import MAX_SAMPLES, RATES, Coding, EncoderSettings
from talkwire_nodes.codec.compiled import Array, Record, entry, f32, flag, i64, inner, record
from talkwire_nodes.codec.standard.model import (
    HISTORY,
    LEAST_SCALE,
    LEAST_STEP_OCTAVE,
    MAX_ORDER,
    NOISE,
    STEP_SIZES,
    STEPS,
    STEPS_PER_OCTAVE,
    SYMBOLS,
    UNVOICED,
    models,
)
from talkwire_nodes.codec.standard.packet import PACKET, code_packet
from talkwire_nodes.codec.standard.pitch import PITCH, choose_pitch, correlate
from talkwire_nodes.codec.standard.range_coder import CODER, begin, finish
from talkwire_nodes.codec.standard.rate_control import (
    RATE_CONTROL,
    allowance,
    choose_step,
    coarser,
    is_pause,
    mean_level,
    recovery_due,
    spend,
)
from talkwire_nodes.codec.standard.spectrum import (
    ANALYSIS,
    find_lsf,
    fit_lpc,
    power_gain,
    quantise_lsf,
    shape_noise,
    whiten,
)
from talkwire_nodes.codec.standard.synthesis import (
    FILTERS,
    MEMORY,
    advance,
    forget,
    pitch_prediction,
    set_pitch,
    synthesise,
)
from talkwire_nodes.codec.standard.trellis import TRELLIS, search
from talkwire_nodes.codec.standard.tuning import CHOICES, tunings
from talkwire_nodes.jit.lanes import load, splat, store

_SIGNAL = ("f4", HISTORY + MAX_SAMPLES)
ENCODER = record(
    input=_SIGNAL,
    error=("f4", MAX_ORDER),
    memory=MEMORY,
    control=RATE_CONTROL,
    model="i8",
    tuning="i8",
    effort="i8",
    recover="?",
)
WORK = record(
    trellis=TRELLIS,
    signal=_SIGNAL,
    residual=_SIGNAL,
    analysis=ANALYSIS,
    pitch=PITCH,
    filters=FILTERS,
    packet=PACKET,
    coder=CODER,
    best_filters=FILTERS,
    best_packet=PACKET,
    best_coder=CODER,
    power="f8",
)
"""Holds nothing from one packet to the next, so all streams share one."""

_SILENT = 2.0**-36
"""A mean square too small for 16-bit audio to show."""
_DEFAULT_KBPS = {8000: 16, 16000: 32}
_ATTEMPTS = 6
_STEP, _NOISE, _WORTH, _NEIGHBOURS, _WHITENING = range(5)
_WAYS = np.array(
    (
        (0, 1, 1, 1, 1),
        (0, 3, 0.4, -1, 1),
        (0, 0.6, 2, 0, 0),
        (1, 1, 0.6, 2.5, 0.9),
        (-1, 1, 1, 1, 1),
        (0, 0.6, 1.5, -1, 1),
        (0, 3, 0.3, 1, 0.8),
        (0, 0.3, 1, 2.5, 0.95),
    ),
    np.float32,
)
"""Ways to code a packet: a change of step, and factors on four choices. A negative one means no pitch."""
_WAYS_BY_EFFORT = (0, 1, 3, len(_WAYS))
_TONAL_STRAIN = 0.6
"""Packets that keep coming out too large are mostly of tones, which need the third way."""
_BYTE_PRICE = 3.4
"""The weighted error's energy, in squared steps, that one more byte removes."""


def constants() -> tuple[Array, Array, Array]:
    return models(), tunings(), np.zeros(1, WORK)


def start(state: Record, coding: Coding, settings: EncoderSettings, bitrate: float | None) -> None:
    state["model"], state["effort"] = RATES.index(coding.rate), settings.effort
    state["tuning"] = list(CHOICES).index((coding.rate, settings.tune))
    kbps = bitrate or _DEFAULT_KBPS[coding.rate]
    state["control"]["bits"] = 10 * kbps  # in a packet of 10 ms


@inner
def _measure(model: Record, tuning: Record, state: Record, work: Record, power: float) -> float:
    """Fit the input's spectrum, and return the level of its residual."""
    analysis, start = work.analysis, i64(HISTORY)
    for n in range(len(analysis.noise)):
        analysis.noise[n] = n == 0
    floor = f32(np.sqrt(1e-5 * power))
    fit_lpc(analysis, state.input, tuning.long_window, model.samples, i64(MAX_ORDER), floor)
    for k in range(MAX_ORDER):
        analysis.input_lpc[k] = analysis.lpc[k]
    energy = whiten(state.input, analysis.lpc, start, start + model.samples, work.residual)
    return 0.5 * np.log2(energy / model.samples + _SILENT / 64)


@inner
def _choose_predictors(
    model: Record, tuning: Record, state: Record, work: Record, pause: bool, way: int
) -> None:
    """Choose the pitch filter, then the short-term predictor for what it leaves, and prepare the trellis."""
    memory, analysis, filters, packet = state.memory, work.analysis, work.filters, work.packet
    start, end = i64(HISTORY), HISTORY + model.samples
    noise = tuning.assumed_noise * STEP_SIZES[packet.step] * _WAYS[way, _NOISE]
    for n in range(start, end, 8):  # until the packet is decoded, the input stands in for it
        store(memory.output, n, load(state.input, n))
    packet.kind = NOISE if pause else UNVOICED
    if not pause and _WAYS[way, _NEIGHBOURS] >= 0:
        reach = model.least_lag + (SYMBOLS << model.lag_low_bits) + 8 & -8
        share = factor = tuning.pitch_whitening * _WAYS[way, _WHITENING]
        for k in range(MAX_ORDER):
            analysis.lpc[k], share = analysis.input_lpc[k] * share, share * factor
        whiten(memory.output, analysis.lpc, start - reach, end, work.residual)
        neighbours = tuning.lag_neighbours * _WAYS[way, _NEIGHBOURS]
        choose_pitch(
            model, tuning, work.pitch, work.residual, packet, noise * noise * f32(model.samples), neighbours
        )
    set_pitch(model, packet, filters)
    for n in range(start - tuning.short_window.past - MAX_ORDER, end, 8):
        store(work.signal, n, load(memory.output, n) - pitch_prediction(memory, filters, n))

    fit_lpc(analysis, work.signal, tuning.short_window, model.samples, model.order, noise)
    while not find_lsf(analysis, model.order):
        for k in range(model.order):
            analysis.lpc[k] *= 0.98 ** (k + 1)
    worth = tuning.lsf_worth * _WAYS[way, _WORTH] * model.samples * (0.02 if pause else 0.1)
    quantise_lsf(model, analysis, memory, filters, packet, worth)

    whiten(work.signal, filters.lpc, start, end, work.trellis.residual)
    for n in range(start - MAX_ORDER, end, 8):
        store(work.signal, n, load(state.error, n - start + MAX_ORDER) if n < start else splat(0))
    whiten(work.signal, analysis.weighting, start, end, work.trellis.ringing)
    for k in range(MAX_ORDER):
        work.trellis.weighting[k] = analysis.weighting[k]


@inner
def _choose_pulses(model: Record, tuning: Record, work: Record) -> float:
    """Search the trellis at the packet's step, and return the weighted error's energy."""
    trellis, packet = work.trellis, work.packet
    step, mean = STEP_SIZES[packet.step], f32(0)
    for n in range(model.samples):
        mean += abs(trellis.residual[HISTORY + n])
    mean /= f32(model.samples)
    for n in range(model.samples):
        mean += tuning.price_rate * (abs(trellis.residual[HISTORY + n]) - mean)
        trellis.prices[n] = tuning.pulse_price * step / (mean + tuning.price_floor * step)
    distortion = search(trellis, work.filters, model.samples, step, tuning.zero_price, packet)
    mean = f32(1e-3)
    for n in range(model.samples):
        mean += abs(packet.pulses[n])
    packet.scale = min(max(int(np.log2(mean / model.samples) - LEAST_SCALE + 0.5), 0), SYMBOLS - 1)
    return distortion


@inner
def _search_ways(model: Record, tuning: Record, state: Record, work: Record, pause: bool) -> int:
    """Code the packet in as many ways as the effort allows, keep the best, and return its size."""
    packet, step = work.packet, work.packet.step
    effort = max(state.effort, 1 + (state.control.strain > _TONAL_STRAIN))
    ways, least, best_size = 1 if pause else _WAYS_BY_EFFORT[effort], np.inf, 0
    for way in range(ways):
        packet.step = min(step + int(_WAYS[way, _STEP]), STEPS - 1)
        _choose_predictors(model, tuning, state, work, pause, way)
        distortion = f32(0) if pause else _choose_pulses(model, tuning, work)
        if pause:  # uniform noise has a third of the power of its peak
            peak = 3 * work.power / power_gain(work.filters.lpc, work.analysis.lpc)
            packet.step = int(max((0.5 * np.log2(peak) - LEAST_STEP_OCTAVE) * STEPS_PER_OCTAVE + 0.5, 0.0))
        begin(work.coder, flag(False))
        code_packet(work.coder, model, packet)
        size = finish(work.coder)
        if ways == 1:
            return size
        cost = distortion / STEP_SIZES[step] ** 2 + _BYTE_PRICE * size
        if cost < least or way == 0:
            least, best_size = cost, size
            work.best_packet, work.best_filters, work.best_coder = packet, work.filters, work.coder
    work.packet, work.filters, work.coder = work.best_packet, work.best_filters, work.best_coder
    return best_size


@inner
def _encode_packet(model: Record, tuning: Record, state: Record, work: Record) -> int:
    """Code `input[HISTORY:]` into the coder's bytes and `output[HISTORY:]`, and return the packet's size."""
    control, packet, start = state.control, work.packet, i64(HISTORY)
    power = work.power = correlate(state.input, start, start, model.samples) / model.samples
    size, pause = 0, True
    if power > _SILENT:
        level, residual_level = 0.5 * np.log2(power), _measure(model, tuning, state, work, power)
        pause = is_pause(control, level) and tuning.comfort_noise > 0
        level = residual_level + tuning.signal_share * (level - residual_level)
        above = min(max(level - mean_level(control), -4.0), 2.0)
        shape_noise(work.analysis, tuning, f32(1 + tuning.loud_shaping * above))
        packet.step = 0 if pause else int(choose_step(control, tuning, model.samples, level) + 0.5)
        packet.recovery = state.recover or recovery_due(control, tuning, level)
        if packet.recovery:
            forget(state.memory)
        for attempt in range(_ATTEMPTS):
            size = _search_ways(model, tuning, state, work, pause)
            excess = size - allowance(control)
            if excess <= 0:
                break
            size, pause = 0, False
            packet.step = min(packet.step + coarser(control, model.samples, excess, attempt), STEPS - 1)
    if size:
        synthesise(model, packet, state.memory, work.filters)
    else:
        forget(state.memory)
    control.since_recovery = 1 if packet.recovery or not size else control.since_recovery + 1
    state.recover = False
    spend(control, tuning, size, not pause)
    return size


@entry
def encode_streams(
    states: Array,
    streams: Array,
    bounds: Array,
    samples: Array,
    payload: Array,
    ends: Array,
    models: Array,
    tunings: Array,
    works: Array,
) -> None:
    """Code packets `bounds[i]` to `bounds[i + 1]` of stream i, and leave in `samples` what they decode to."""
    work, taken, written, packets = works[0], 0, 0, 0
    for i in range(len(streams)):
        state = states[streams[i]]
        model, memory = models[state.model], state.memory
        for _ in range(bounds[i], bounds[i + 1]):
            for n in range(0, HISTORY, 8):
                store(state.input, n, load(state.input, n + model.samples))
            for n in range(0, model.samples, 8):
                store(state.input, HISTORY + n, load(samples, taken + n))
            advance(memory, model.samples)
            size = _encode_packet(model, tunings[state.tuning], state, work)
            for n in range(0, MAX_ORDER, 8):
                at = HISTORY + model.samples - MAX_ORDER + n
                store(state.error, n, load(state.input, at) - load(memory.output, at))
            for n in range(0, model.samples, 8):
                store(samples, taken + n, load(memory.output, HISTORY + n))
            for n in range(size):
                payload[written + n] = work.coder.bytes[n]
            taken, written, packets = taken + model.samples, written + size, packets + 1
            ends[packets] = written
