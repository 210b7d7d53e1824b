"""Groups segments into voices, by merging the two clusters that are most surely one voice, again and again.

A cluster is compared by its pooled evidence and by how much speech that is, which no library's linkage knows.
"""

from collections.abc import Iterator

import numpy as np

from talkwire.frames import Floats, Ints
from talkwire_nodes.speaker.model import Model
from talkwire_nodes.speaker.similarity import Calibration, joined, points

_AT_ONCE = 400
"""More clusters are first merged in groups of so many, so that time and memory grow linearly."""
_LEAST_COUNTED = 40
"""The frames that make a voice if their number is known. To count a brief one beats splitting another."""


def cluster(
    model: Model, totals: Floats, channels: Ints, calibration: Calibration, voices: int | None
) -> Ints:
    """Each segment's voice, from 0, or -1 if it is in a cluster too small to be one.

    No voice is in two channels. There are `voices` of them if that is given, and the segments allow it.
    """
    labels, lengths, totals = np.arange(len(totals)), totals[:, -1], totals.copy()
    while len(totals) > (most := max(_AT_ONCE, 8 * (voices or 0))):
        owners = np.arange(len(totals))
        for rows in np.array_split(owners.copy(), -(-len(totals) // most)):
            group = slice(rows[0], rows[-1] + 1)
            merges = _merges(model, totals[group], channels[group], calibration)
            for done, (own, margin) in enumerate(merges):
                if margin < 0 or 4 * done >= 3 * len(rows):  # only the surest, as the groups have yet to meet
                    break
                owners[group] = rows[own]
        kept, merged = np.unique(owners, return_inverse=True)
        if len(kept) == len(totals):
            break
        labels, totals, channels = merged[labels], totals[kept], channels[kept]
    frames, chosen = np.bincount(labels, lengths), np.arange(len(totals))
    least_frames = _LEAST_COUNTED if voices else calibration.least_frames
    for owners, margin in _merges(model, totals, channels, calibration):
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


def _merges(
    model: Model, totals: Floats, channels: Ints, calibration: Calibration
) -> Iterator[tuple[Ints, float]]:
    """For each merge, the row that would stand for each row's cluster, and its margin.

    The merge is made in `totals` when the next is asked for.
    """
    owners, clusters = np.arange(len(totals)), points(model, totals, calibration)
    may_merge = (channels[:, None] == channels) & ~np.eye(len(totals), dtype=bool)
    margins = np.where(may_merge, clusters.margins(clusters), -np.inf)
    while True:
        kept, gone = sorted(divmod(int(margins.argmax()), len(totals)))
        if not may_merge[kept, gone]:
            return
        owners = np.where(owners == gone, kept, owners)
        yield owners, margins.max()
        totals[kept] = joined(model, totals[kept], totals[gone], calibration)
        new = points(model, totals[kept : kept + 1], calibration)
        clusters.directions[kept], clusters.limits[kept] = new
        may_merge[gone] = may_merge[:, gone] = False
        margins[gone] = margins[:, gone] = -np.inf
        margins[kept] = margins[:, kept] = np.where(may_merge[kept], new.margins(clusters)[0], -np.inf)
