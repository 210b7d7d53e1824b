"""Speakers for the unlabelled clips, model-labelled by clustering the first network's embeddings."""

from collections.abc import Iterable

import numpy as np
import scipy.cluster.hierarchy
import torch

from talkwire.frames import Floats, Ints
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.model import unit
from talkwire_nodes.speaker.standard import features
from talkwire_nodes.vad.neural import NeuralVad
from train.corpus import Archive
from train.speaker import speakers
from train.speaker.network import Network

_SAME_VOICE, _PERHAPS_THE_SAME = 0.52, 0.42
"""Mean cosines between clips. Under 1 % of the held-back pairs of different speakers reach the lower."""
_FRAMES, _BATCH = 160, 48


def with_unlabelled(network: Network, audio: Archive, speech: Archive) -> list[Ints]:
    """Each speaker's rows of `speech.clips`: first the labelled speakers, in their order, and then new ones.

    The unlabelled speech is English, and partly by people who have labels too. A cluster that may be a
    speaker who is held back is left out.
    """
    everyone, clips = speakers.labelled(speech), speech.clips
    english = {clip["speaker"] for clip in audio.of("commonvoice") if "_en_" in clip["name"]}
    known = [own for own, rows in enumerate(everyone) if clips[rows[0]]["speaker"] in english]
    known_prints = _embed(network, (speech.samples(clips[everyone[own][0]]) for own in known))
    left_out, vad = speakers.held_back(audio, "calibration") | speakers.held_back(audio, "test"), NeuralVad()
    sessions = (session for (_, who), own in left_out.items() if who in english for session in own)
    left_out_prints = _embed(network, (speakers.speech_of(vad, audio, session[:4]) for session in sessions))
    rows = np.flatnonzero((clips["corpus"] == speakers.UNLABELLED) & (clips["end"] - clips["begin"] >= RATE))
    prints = _embed(network, map(speech.samples, clips[rows]))
    tree = scipy.cluster.hierarchy.linkage(prints, "average", "cosine")
    labels = scipy.cluster.hierarchy.fcluster(tree, 1 - _SAME_VOICE, "distance")
    for label in np.unique(labels):
        members, centre = rows[labels == label], prints[labels == label].mean(0)
        if (left_out_prints @ centre).max() >= _PERHAPS_THE_SAME:
            continue
        if (nearness := known_prints @ centre).max() >= _SAME_VOICE:
            everyone[known[nearness.argmax()]] = np.r_[everyone[known[nearness.argmax()]], members]
        elif len(members) > 1:
            everyone.append(members)
    return everyone


@torch.no_grad()
def _embed(network: Network, clips: Iterable[Floats]) -> Floats:
    mel = features.mel_levels()
    levels = np.stack([mel(np.resize(clip, (_FRAMES + 1) * features.HOP))[:, 1:] for clip in clips])
    return unit(
        torch.cat([network.eval()(batch) for batch in torch.from_numpy(levels).split(_BATCH)]).numpy()
    )
