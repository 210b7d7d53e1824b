"""What a model is given of a speaker's audio: a bounded amount, in which every enrolment has a say."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from talkwire.frames import Floats
from talkwire_nodes.dsp.framing import SPEECH
from talkwire_nodes.front_end import mark
from talkwire_nodes.speaker.profiles import Profile
from talkwire_nodes.speaker.store.tables import Clip, Tables

MOST_S = 120
"""More speech than any profile learns from."""
LENGTH_POWER = 0.25
"""An enrolment's say grows as this power of its speech. A second room tells more than a longer take."""
_MOST_COPIES = 6  # so that a word or two cannot outweigh a whole enrolment


class Excerpts(Mapping[str, list[Floats]]):
    """Those of the speakers in `names`, read on demand."""

    def __init__(self, tables: Tables, names: Sequence[str], profile: Profile) -> None:
        self._tables, self._names, self._profile = tables, names, profile

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __getitem__(self, name: str) -> list[Floats]:
        return excerpts(self._tables, self._tables.clips(name), self._profile)


def excerpts(tables: Tables, clips: Sequence[Clip], profile: Profile = "standard") -> list[Floats]:
    """Short enrolments are repeated. Of long audio, they are an even sample of the blocks with speech."""
    copies = _copies(clips)
    if sum(clip.audio_s * count for clip, count in zip(clips, copies, strict=True)) <= MOST_S:
        return [x for clip, n in zip(clips, copies, strict=True) for x in [tables.samples(clip)] * round(n)]
    speech_s = sum(clip.speech_s * count for clip, count in zip(clips, copies, strict=True))
    found, owed, share = [], 0.5, MOST_S / max(speech_s, MOST_S)
    for clip, count in zip(clips, copies, strict=True):
        for block in tables.blocks(clip):
            due, owed = divmod(owed + count * share, 1)
            if due and holds_speech(profile, block):
                found += [block] * int(due)
    return found


def _copies(clips: Sequence[Clip]) -> list[float]:
    """How often each is heard. The clips of one enrolment share their timestamp."""
    speech_s: defaultdict[float | None, float] = defaultdict(lambda: 1e-3)
    for clip in clips:
        speech_s[clip.timestamp] += max(clip.speech_s, 0)
    longest = max(speech_s.values(), default=0)
    return [min((longest / speech_s[clip.timestamp]) ** (1 - LENGTH_POWER), _MOST_COPIES) for clip in clips]


def holds_speech(profile: Profile, samples: Floats) -> bool:
    return bool((mark(profile, samples)[:, 1] == SPEECH).any())
