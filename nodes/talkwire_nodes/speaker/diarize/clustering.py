"""Groups segments into voices, by merging the two clusters that are most surely one voice, again and again.

A cluster is compared by its pooled evidence and by how much speech that is, which no library's linkage knows.
"""

from collections.abc import Callable, Iterator

import numpy as np

from talkwire.frames import Floats, Ints
from talkwire_nodes.speaker.similarity import Points

Compare = Callable[[Floats], Points]
_AT_ONCE = 400
"""More clusters are first merged in groups of so many, so that time and memory grow linearly."""
_LEAST_COUNTED = 40
"""The frames that make a voice if their number is known. To count a brief one beats splitting another."""


def cluster(
    totals: Floats, channels: Ints, compare: Compare, least_frames: float, voices: int | None
) -> Ints:
    """Each segment's voice, from 0, or -1 if it is in a cluster too small to be one.

    No voice is in two channels. There are `voices` of them if that is given, and the segments allow it.
    """
    labels = np.arange(len(totals))
    while len(totals) > (most := max(_AT_ONCE, 8 * (voices or 0))):
        groups = np.array_split(np.arange(len(totals)), -(-len(totals) // most))
        merged = np.concatenate([own[_thinned(totals[own], channels[own], compare)] for own in groups])
        kept, merged = np.unique(merged, return_inverse=True)
        if len(kept) == len(totals):
            break
        labels, totals, channels = merged[labels], pooled(totals, merged), channels[kept]
    frames, chosen = totals[:, -1], np.arange(len(totals))
    least_frames = _LEAST_COUNTED if voices else least_frames
    for owners, margin in _merges(totals, channels, compare):
        if voices is None:
            if margin < 0:
                break
        elif (np.bincount(owners, frames) >= least_frames).sum() < voices:
            had_enough = (np.bincount(chosen, frames) >= least_frames).sum() >= voices
            if had_enough or len(set(owners.tolist())) < voices:
                break
        chosen = owners
    sizes = np.bincount(chosen, frames, len(totals))
    largest = [np.argmax(sizes * (channels == channel)) for channel in set(channels.tolist())]
    sizes[largest] = np.inf
    count = min(voices, int(np.count_nonzero(sizes))) if voices else int((sizes >= least_frames).sum())
    numbers = np.full(len(totals), -1)
    numbers[np.argsort(-sizes, kind="stable")[:count]] = np.arange(count)
    return numbers[chosen][labels]


def pooled(totals: Floats, labels: Ints) -> Floats:
    """The sum of the rows that have each label from 0 up."""
    sums = np.zeros((labels.max() + 2, totals.shape[1]), np.float32)
    for label, row in zip(labels.tolist(), totals, strict=True):
        sums[label] += row
    return sums[:-1]


def _thinned(totals: Floats, channels: Ints, compare: Compare) -> Ints:
    """The owners after the surest three quarters of the merges."""
    chosen = np.arange(len(totals))
    for done, (owners, margin) in enumerate(_merges(totals, channels, compare)):
        if margin < 0 or 4 * done >= 3 * len(totals):
            break
        chosen = owners
    return chosen


def _merges(totals: Floats, channels: Ints, compare: Compare) -> Iterator[tuple[Ints, float]]:
    """After each merge, the row that stands for each row's cluster, and the margin of that merge."""
    totals, owners, points = totals.copy(), np.arange(len(totals)), compare(totals)
    may_merge = (channels[:, None] == channels) & ~np.eye(len(totals), dtype=bool)
    margins = np.where(may_merge, points.margins(points), -np.inf)
    while True:
        kept, gone = sorted(divmod(int(margins.argmax()), len(totals)))
        if not may_merge[kept, gone]:
            return
        owners = np.where(owners == gone, kept, owners)
        yield owners, margins.max()
        totals[kept] += totals[gone]
        new = compare(totals[kept : kept + 1])
        points.directions[kept], points.limits[kept] = new
        may_merge[gone] = may_merge[:, gone] = False
        margins[gone] = margins[:, gone] = -np.inf
        margins[kept] = margins[:, kept] = np.where(may_merge[kept], new.margins(points)[0], -np.inf)
