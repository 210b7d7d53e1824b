"""Who spoke when with nobody enrolled, in files and live, scored by pyannote.metrics beside senko."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from pyannote.core import Annotation, Segment, Timeline
from pyannote.database.util import load_rttm
from pyannote.metrics.diarization import DiarizationErrorRate

from bench.report import CORPUS, against, hardware, publish, table
from bench.speaker import campplus
from bench.speaker.conversations import conversations, enrol
from talkwire import Identifier, diarize, read_audio
from talkwire.frames import Floats
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.model import Model
from talkwire_nodes.speaker.rttm import final_verdicts

Spans = Iterable[tuple[float, float, object]]
System = Callable[[Floats], Spans]
Labelled = tuple[Floats, Annotation]
_CONFUSION_TARGETS = {"`standard`": 8, "`committee`": 3, "`standard`, live": 12, "`committee`, live": 6}
_SPEED_TARGETS = {"`standard`": 10, "`committee`": 2}


class Score(NamedTuple):
    """In percent of the reference's speech time."""

    error: float
    confusion: float
    missed: float
    false_alarm: float
    counts: list[tuple[int, int]]
    """For each recording, the voices that were found and the people who talk."""
    speed: float


def annotation(spans: Spans) -> Annotation:
    found = Annotation()
    for track, (start, end, label) in enumerate(spans):
        found[Segment(start, end), track] = str(label)
    return found


def scored(system: System, recordings: Sequence[Labelled]) -> Score:
    metric: Any = DiarizationErrorRate(collar=0, skip_overlap=False)
    counts, spent = [], 0.0
    system(recordings[0][0][: 10 * RATE])
    for samples, reference in recordings:
        began = time.process_time()
        spans = system(samples)
        spent += time.process_time() - began
        metric(reference, found := annotation(spans), uem=Timeline([Segment(0, len(samples) / RATE)]))
        counts.append((len(found.labels()), len(reference.labels())))
    confusion, missed, false_alarm = (
        100 * metric[part] / metric["total"] for part in ("confusion", "missed detection", "false alarm")
    )
    seconds = sum(len(samples) for samples, _ in recordings) / RATE
    return Score(100 * abs(metric), confusion, missed, false_alarm, counts, seconds / spent)


def in_file(model: Model) -> System:
    return lambda samples: [turn[:3] for turn in diarize(samples, model)]


def live(model: Model) -> System:
    identifier = Identifier(model)

    def follow(samples: Floats) -> Spans:
        turns = final_verdicts(identifier.process(samples) + identifier.flush())
        return [(turn["start"], turn["end"], turn["voice"]) for turn in turns]

    return follow


def senko() -> System:
    """Its raw segments, as the merged ones leave out short turns and score worse."""
    import torch
    from senko import Diarizer

    diarizer: Any = Diarizer(device="cpu", warmup=False)
    diarizer.logical_cores = 1
    torch.set_num_threads(1)

    def run(samples: Floats) -> Spans:
        found = diarizer.diarize_samples(samples, RATE) or {"raw_segments": []}
        return [(one["start"], one["end"], one["speaker"]) for one in found["raw_segments"]]

    return run


def read_conversations() -> list[Labelled]:
    return [
        (samples, annotation((turn.start / RATE, turn.end / RATE, turn.speaker) for turn in turns))
        for samples, turns in conversations()
    ]


def read_meetings() -> list[Labelled]:
    references = load_rttm(CORPUS / "meetings" / "turns.rttm")
    return [(read_audio(CORPUS / "meetings" / f"{name}.flac", RATE), references[name]) for name in references]


def main() -> None:
    models = {
        "`standard`": enrol((), "standard"),
        "`committee`": enrol((), "committee", encoder=str(campplus.exported())),
    }
    systems = {"senko": senko()} | {name: in_file(model) for name, model in models.items()}
    followers = {f"{name}, live": live(model) for name, model in models.items()}
    rows, recordings = [], read_conversations()
    for name, system in (systems | followers).items():
        score = scored(system, recordings)
        close = sum(abs(found - people) <= 1 for found, people in score.counts)
        confusion = against(score.confusion, _CONFUSION_TARGETS.get(name), " %", at_most=True)
        counts = " ".join(str(found) for found, _ in score.counts)
        close_in = against(close, None if name == "senko" else 5, digits=0)
        rows.append([name, confusion, f"{score.error:.1f} %", counts, close_in])
    header = "", "speaker confusion", "diarisation error", "voices found, of 5", "right to within one, of 6"
    publish("diarisation.md", "conversations", table(header, rows))

    recordings = read_meetings()
    scores = {name: scored(system, recordings) for name, system in systems.items()}
    peer = scores["senko"]
    rows = [
        [
            name,
            against(score.error, round(peer.error, 1) if name == "`committee`" else None, " %", at_most=True),
            *(f"{share:.1f} %" for share in (score.confusion, score.missed, score.false_alarm)),
            f"{score.speed:,.0f}",
            against(score.speed / peer.speed, _SPEED_TARGETS.get(name), "x"),
        ]
        for name, score in scores.items()
    ]
    columns = "", "diarisation error", "confusion", "missed", "false alarm", "speed", "against senko"
    publish("diarisation.md", "meetings", f"{table(columns, rows)}\n\nOn {hardware()}.")


if __name__ == "__main__":
    main()
