"""Chooses each packet's step and the most that it may weigh.

The stream earns credit at the target rate, may save half a second of it, and never spends more than it has.
So no two seconds are over by more than a quarter. It starts on a small loan, repaid within the first second,
so that from then on the mean since the start is never over the target. Levels are in octaves of amplitude.
"""

import numpy as np

from talkwire_nodes.codec.coding import MAX_BYTES
from talkwire_nodes.codec.compiled import Record, inner, record
from talkwire_nodes.codec.standard.model import LEAST_STEP_OCTAVE, STEPS, STEPS_PER_OCTAVE

RATE_CONTROL = record(
    bits="f8",
    credit="f8",
    packets="i8",
    loudness="f8",
    weight="f8",
    trim="f8",
    strain="f8",
    level="f8",
    floor="f8",
    quiet="i8",
    since_recovery="i8",
)
"""`bits` is the target for a packet, and `credit` counts such packets. The mean level is loudness / weight.

Two corrections are added to the step, in octaves: `trim` slowly steers the credit to its reserve, and
`strain` rises when a packet comes out too large, and then decays.
"""

RECOVERY_PACKETS = 98
"""The longest distance between recovery points. The packet that holds one may still be faded in."""
_SAVINGS = 50
_LOAN, _LOAN_PACKETS = 12, 100
_USUAL_LEVEL, _USUAL_WEIGHT = -7.0, 10
_LEAST_STEP = 9
"""A quarter of the step of 16-bit audio."""
_STRAIN = 0.1
_QUIET_LEVEL, _QUIET_PACKETS = -9.0, 50


@inner
def mean_level(control: Record) -> float:
    return np.log2((control.loudness + _USUAL_WEIGHT * 2**_USUAL_LEVEL) / (control.weight + _USUAL_WEIGHT))


@inner
def is_pause(control: Record, level: float) -> bool:
    """Whether the input has been below -54 dBFS, and within 9 dB of its own floor, for half a second."""
    control.floor = min(control.floor + 0.005, 0.8 * control.floor + 0.2 * level, level + 1)
    control.quiet = control.quiet + 1 if level < min(_QUIET_LEVEL, control.floor + 1.5) else 0
    return control.quiet > _QUIET_PACKETS


@inner
def recovery_due(control: Record, tuning: Record, level: float) -> bool:
    """Recovery points are cheapest in quiet packets; the longer the wait, the louder one may be."""
    early = RECOVERY_PACKETS - control.since_recovery
    return early <= 0 or (early < 60 and level - mean_level(control) < 0.5 - tuning.recovery_patience * early)


@inner
def choose_step(control: Record, tuning: Record, samples: int, level: float) -> float:
    """The step's index before rounding: it follows the level in part, and grows as credit runs short."""
    control.loudness += 2**level - tuning.level_rate * control.loudness
    control.weight += 1 - tuning.level_rate * control.weight
    control.level = max(level, control.level - tuning.level_fall) if control.weight > 1 else level
    mean = mean_level(control)
    above = control.level - mean
    octave = mean + above * (tuning.loud_slope if above > 0 else tuning.quiet_slope)
    octave += tuning.step_offset - control.bits / samples + control.trim + control.strain
    octave += tuning.thrift * (tuning.reserve - control.credit) / _SAVINGS
    return min(max((octave - LEAST_STEP_OCTAVE) * STEPS_PER_OCTAVE, _LEAST_STEP), STEPS - 1)


@inner
def allowance(control: Record) -> int:
    """Bytes for this packet: its income, and a part of the savings."""
    credit, income = control.credit, 1.0
    if control.packets < _LOAN_PACKETS:
        income -= _LOAN / _LOAN_PACKETS
        credit += _LOAN * (control.packets == 0)
    return min(int((income + min(credit / 4, 3)) * control.bits / 8), MAX_BYTES)


@inner
def coarser(control: Record, samples: int, excess: int, attempt: int) -> int:
    """How far to raise the step of a packet that is `excess` bytes too large. Later ones follow a bit."""
    rise = (8 * STEPS_PER_OCTAVE * excess // samples + 1) << attempt
    control.strain = min(control.strain + _STRAIN * rise / STEPS_PER_OCTAVE, 8.0)
    return rise


@inner
def spend(control: Record, tuning: Record, size: int, learn: bool) -> None:
    control.credit += 1 - 8 * size / control.bits + _LOAN * (control.packets == 0)
    control.credit = min(control.credit - _LOAN / _LOAN_PACKETS * (control.packets < _LOAN_PACKETS), _SAVINGS)
    control.packets += 1
    control.strain = max(0.98 * control.strain - 0.002, 0.0)
    if learn:
        control.trim += tuning.trim_rate * (tuning.reserve - control.credit) / _SAVINGS
        control.trim = min(max(control.trim, -2.0), 3.0)
