"""The cohort: typical voiceprints of the training speakers, which every enrolled speaker is told from."""

from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans

from talkwire.frames import Floats
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.model import spread, unit
from talkwire_nodes.speaker.standard import StandardModel
from talkwire_nodes.speaker.standard.enrolment import hear
from train.corpus import Archive
from train.speaker import speakers

_WIDE_CLUSTERS, _TELEPHONE_CLUSTERS = 768, 200
_LEAST_S, _MOST_PIECES, _PIECE_S = 4, 5, 4
_LEAST_SPEAKERS = 2  # in a cluster, so that no one person's voiceprint is shipped


def add(speech: Archive, path: Path) -> None:
    """Writes the parameters with the cohort among them, in 8 bits."""
    wide, narrow = [], []
    for clip in speech.clips[np.concatenate(speakers.labelled(speech))]:
        if len(samples := speech.samples(clip)) >= _LEAST_S * RATE:
            pieces = spread(np.array_split(samples, len(samples) // (_PIECE_S * RATE)), _MOST_PIECES)
            heard = hear([np.concatenate(pieces)])
            wide.append(heard.terms.sum(0))
            narrow.append(heard.by_telephone)
    centres = np.vstack((_centres(wide, _WIDE_CLUSTERS), _centres(narrow, _TELEPHONE_CLUSTERS)))
    cohort = np.rint(127 * centres / np.abs(centres).max(1, keepdims=True)).astype(np.int8)
    print(f"{len(cohort)} voiceprints from {len(wide)} speakers")
    np.savez(path, allow_pickle=False, **dict(StandardModel.parameters()) | {"cohort": cohort})


def _centres(voiceprints: list[Floats], count: int) -> Floats:
    heard = unit(np.stack([voiceprint for voiceprint in voiceprints if voiceprint.any()]))
    clusters = KMeans(count, n_init=1, random_state=0).fit(heard)
    return clusters.cluster_centers_[np.bincount(clusters.labels_) >= _LEAST_SPEAKERS]
