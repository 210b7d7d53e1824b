"""Who is talking in one recording, taken as a whole, and how they sound."""

import numpy as np

from talkwire.errors import TalkwireError
from talkwire.frames import Floats
from talkwire_nodes.audio.samples import Audio, blocks
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.model import Model, quiet, unit
from talkwire_nodes.speaker.profiles import Profile, model_class
from talkwire_nodes.speaker.runs import foreground, judge_runs, speech_runs
from talkwire_nodes.speaker.store import Store
from talkwire_nodes.speaker.verdict import Verdict


def identify(
    speakers: Store | Model, audio: Audio, threshold: float | None = None, *, rate: int = RATE
) -> Verdict:
    """Name the main voice in a recording of any length. Much fainter talkers are left out.

    Args:
        speakers: A store, or its `model()`. For many recordings, give the model, which is then loaded once.
        audio: The path of an audio file; 16-bit little-endian mono PCM as bytes; an array of integers or
            floats, of shape [n] or [n, channels]; or any iterable of such bytes or arrays, in order.
        threshold: The confidence from which a speaker is named, from 0 to 1. By default the store's.
        rate: The sample rate in Hz, unless `audio` is a file.

    Raises:
        TalkwireError: If the audio or the store cannot be read, or an argument is not as described.
    """
    check_threshold(threshold)
    if isinstance(speakers, Store):
        speakers.require_speakers()
    model = model_of(speakers)
    return judge_runs(model, speech_runs(model, blocks(audio, rate)), threshold)


def voiceprint(audio: Audio, *, rate: int = RATE) -> Floats:
    """A vector of unit length that describes the voice in a recording, with nobody enrolled.

    The dot product of two is higher for one person than for two. Compare only those of one release.

    Args:
        audio: A file, bytes, an array or an iterable of them, as for `identify`.
        rate: The sample rate in Hz, unless `audio` is a file.

    Raises:
        TalkwireError: If the audio cannot be read, or holds no speech.
    """
    model = nobody()
    total = foreground(model, speech_runs(model, blocks(audio, rate))).total[model.voiceprint]
    if not total.any():
        raise TalkwireError("the audio holds no speech")
    return unit(total.astype(np.float32))


def model_of(speakers: Store | Model) -> Model:
    if isinstance(speakers, Model):
        return speakers
    if not isinstance(speakers, Store):
        raise TalkwireError(f"expected a Store or its model as the speakers, found {type(speakers).__name__}")
    return speakers.model()


def nobody(profile: Profile = "standard") -> Model:
    return model_class(profile).train({}, quiet)


def check_threshold(threshold: float | None) -> None:
    if threshold is not None and not (isinstance(threshold, int | float | np.number) and 0 <= threshold <= 1):
        raise TalkwireError(f"expected a threshold from 0 to 1, found {threshold!r}")
