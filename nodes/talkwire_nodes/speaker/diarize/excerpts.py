"""The audio of chosen voices in a recording whose turns are known."""

from collections import deque
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from talkwire.frames import Floats
from talkwire_nodes.dsp import RATE

_MARGIN_S = 0.15  # that is left out beside another's turn, as a change of voice is not placed exactly


def excerpts(
    blocks: Iterable[Floats],
    turns: Sequence[tuple[float, float, int]],
    voices: Collection[int],
    most_s: float,
) -> dict[int, Floats]:
    """Each voice's longest turns, in their order. `turns` have a start, an end and a voice."""
    starts, ends = {turn[0] for turn in turns}, {turn[1] for turn in turns}
    left, chosen = dict.fromkeys(voices, round(most_s * RATE)), []
    for start, end, voice in sorted(turns, key=lambda turn: turn[0] - turn[1]):
        first = round((start + _MARGIN_S * (start in ends)) * RATE)
        count = min(round((end - _MARGIN_S * (end in starts)) * RATE) - first, left.get(voice, 0))
        if count > 0:
            left[voice] -= count
            chosen.append((first, first + count, voice))
    waiting, position = deque(sorted(chosen)), 0
    parts = {voice: [np.empty(0, np.float32)] for voice in voices}
    for block in blocks:
        while waiting and waiting[0][0] < position + len(block):
            first, stop, voice = waiting[0]
            parts[voice].append(block[max(first - position, 0) : stop - position].copy())
            if stop > position + len(block):
                break
            waiting.popleft()
        if not waiting:
            break
        position += len(block)
    return {voice: np.concatenate(own) for voice, own in parts.items()}
