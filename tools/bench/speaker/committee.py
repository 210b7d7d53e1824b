"""What the committee profile costs: its speed on the conversations beside CAM++, and 100 live streams."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.daemon import live
from bench.daemon.load import Load
from bench.report import CORPUS, against, cpu_seconds, hardware, publish, table
from bench.speaker import campplus, conversations
from bench.speaker.conversations import Conversation
from bench.speaker.systems import Cosine
from talkwire.frames import Floats
from talkwire_nodes.audio.files import read_audio
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.identifier import Identifier
from talkwire_nodes.speaker.model import Model
from talkwire_nodes.speaker.store import Store

_STREAMS, _LIVE_S, _ENROLLED = 100, 20, 10


def follow(identifier: Identifier, samples: Floats) -> None:
    """As a file is followed, in large blocks. The events are those of a live stream."""
    identifier.process(samples)
    identifier.flush()


def speeds(talks: Sequence[tuple[Model, Conversation]]) -> list[tuple[str, str]]:
    peer = Cosine()
    seconds = sum(len(talk.samples) for _, talk in talks) / RATE
    ours = sum(cpu_seconds(partial(follow, Identifier(model), talk.samples), 1) for model, talk in talks)
    theirs = sum(cpu_seconds(partial(peer.embed_in_windows, talk.samples), 1) for _, talk in talks)
    return [
        ("following the conversations, times real time", f"{seconds / ours:.0f}"),
        ("CAM++ hearing them once in 3 s windows", f"{seconds / theirs:.0f}"),
        ("ratio", against(theirs / ours, 2, "x")),
    ]


def capacity(encoder: str) -> list[tuple[str, str]]:
    """The streams carry other sentences of the speakers who are enrolled."""
    people = sorted((CORPUS / "crowd" / "enrol").iterdir())[:_ENROLLED]
    voices = {who.name: [read_audio(path, RATE) for path in sorted(who.iterdir())] for who in people}
    with TemporaryDirectory() as folder:
        store = Store(Path(folder) / "speakers.db")
        store.enroll(voices, "committee", force=True, encoder=encoder)
        point = live.measure(store.path, Load(_STREAMS, 25, _LIVE_S))
    return [
        (f"live streams admitted, of {_STREAMS}", str(point.admitted)),
        ("gaps", against(point.gaps, 0, digits=0, at_most=True)),
        ("latency: median; 99th percentile", f"{point.p50_ms:.0f} ms; {point.p99_ms:.0f} ms"),
        ("daemon CPU, where 100 % is one core", f"{100 * point.daemon_cpu:.0f} %"),
    ]


def main() -> None:
    encoder, talks = str(campplus.exported()), []
    for talk in conversations.conversations():
        names = {turn.speaker for turn in talk.turns if turn.speaker}
        talks.append((conversations.enrol(names, "committee", encoder=encoder), talk))
    rows = [*speeds(talks), *capacity(encoder)]
    method = (
        "Speed is that on the conversations of `readers/`, and "
        f"counts the CPU time of all threads. The live streams are speech of {_ENROLLED} enrolled speakers "
        f"of `crowd/`, sent for {_LIVE_S} s by a generator on the same machine. {hardware()}."
    )
    publish("committee.md", "committee", f"{table(('', '`committee`'), rows)}\n\n{method}")


if __name__ == "__main__":
    main()
