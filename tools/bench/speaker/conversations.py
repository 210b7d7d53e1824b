"""The live tracker on readers/conversations.tsv, fed in 20 ms blocks."""

import csv
import math
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from bench.report import CORPUS, PLOTS, against, publish, table
from bench.speaker import campplus
from talkwire.frames import Event, Floats
from talkwire_nodes.audio.files import read_audio
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker.identifier import Identifier
from talkwire_nodes.speaker.model import Model, quiet
from talkwire_nodes.speaker.profiles import Profile, model_class
from talkwire_nodes.speaker.rttm import UNKNOWN, write_rttm
from talkwire_tools.timeline import plot_timeline

READERS = CORPUS / "readers"
BLOCK, FRAME = RATE // 50, RATE // 100
SPEECH_RANGE_DB = 30
ROLES = "first", "second", "third", "nobody"


class Turn(NamedTuple):
    start: int
    end: int
    speaker: str | None
    after_pause: bool


class Conversation(NamedTuple):
    samples: Floats
    turns: list[Turn]

    @classmethod
    def join(cls, pieces: Sequence[tuple[float, Floats, str | None]]) -> "Conversation":
        """From each turn's pause before it in seconds, its samples and its speaker."""
        turns: list[Turn] = []
        parts, end = [], 0
        for pause_s, samples, speaker in pieces:
            parts += [np.zeros(round(pause_s * RATE), np.float32), samples]
            end += len(parts[-2]) + len(samples)
            turns.append(Turn(end - len(samples), end, speaker, pause_s > 0 or not turns))
        return cls(np.concatenate(parts), turns)


class Outcome(NamedTuple):
    turn: Turn
    is_speech: np.ndarray
    """For each 10 ms of the turn."""
    is_right: np.ndarray
    delay_s: float
    misnamed: bool
    """Whether a provisional verdict gave this turn a name that is not its speaker's."""


def conversations() -> Iterator[Conversation]:
    with (READERS / "conversations.tsv").open() as file:
        for _, rows in groupby(csv.DictReader(file, delimiter="\t"), lambda row: row["conversation"]):
            pieces = []
            for row in rows:
                start, count = (round(float(row[key]) * RATE) for key in ("start", "seconds"))
                samples = read_audio(READERS / row["file"], RATE)[start : start + count]
                pieces.append((float(row["pause_before"]), samples, row["speaker"].strip("-") or None))
            yield Conversation.join(pieces)


def listen(model: Model, samples: Floats) -> Iterator[tuple[int, Event]]:
    """Each event, with the number of samples that had arrived when it came out."""
    identifier = Identifier(model)
    for begin in range(0, len(samples), BLOCK):
        yield from ((begin + BLOCK, event) for event in identifier.process(samples[begin : begin + BLOCK]))
    yield from ((len(samples), event) for event in identifier.flush())


def rttm_labels(events: Sequence[Event], frames: int) -> np.ndarray:
    """The name that the written RTTM gives each 10 ms, or None."""
    labels = np.full(frames, None)
    with tempfile.NamedTemporaryFile("r") as file:
        write_rttm(events, "conversation", file.name)
        for fields in map(str.split, file):
            start, seconds = float(fields[3]), float(fields[4])
            labels[round(100 * start) : round(100 * (start + seconds))] = (
                None if fields[7] == UNKNOWN else fields[7]
            )
    return labels


def speech_frames(conversation: Conversation) -> np.ndarray:
    """Whether each 10 ms is speech, by its energy against that of its turn."""
    samples, turns = conversation
    energies = np.square(samples[: len(samples) // FRAME * FRAME]).reshape(-1, FRAME).sum(1)
    is_speech = np.zeros(len(energies), bool)
    for turn in turns:
        own = energies[frames := slice(turn.start // FRAME, turn.end // FRAME)]
        is_speech[frames] = own > np.percentile(own, 95) * 10 ** (-SPEECH_RANGE_DB / 10)
    return is_speech


def assess(conversation: Conversation, heard: Sequence[tuple[int, Event]]) -> Iterator[Outcome]:
    is_speech = speech_frames(conversation)
    labels = rttm_labels([event for _, event in heard], len(is_speech))
    named = [(arrived, event) for arrived, event in heard if event.get("speaker")]
    for turn in conversation.turns:
        frames = slice(turn.start // FRAME, turn.end // FRAME)
        # A verdict is about the turn in which the middle of its span lies.
        about = [(at, e) for at, e in named if turn.start <= (e["start"] + e["end"]) / 2 * RATE < turn.end]
        first = min((at for at, event in about if event["speaker"] == turn.speaker), default=math.inf)
        misnamed = any(event["speaker"] != turn.speaker and not event["final"] for _, event in about)
        delay_s = (first - turn.start) / RATE
        yield Outcome(turn, is_speech[frames], labels[frames] == turn.speaker, delay_s, misnamed)


def speech_right(outcomes: Sequence[Outcome]) -> float:
    return 100 * np.concatenate([outcome.is_right[outcome.is_speech] for outcome in outcomes]).mean()


def median_delay_s(outcomes: Sequence[Outcome]) -> float:
    return float(np.median([outcome.delay_s for outcome in outcomes if outcome.turn.speaker]))


def figures(by_conversation: Sequence[list[Outcome]], target: float = 90) -> dict[str, str]:
    outcomes = [outcome for some in by_conversation for outcome in some]
    own, strangers = ([o for o in outcomes if bool(o.turn.speaker) == enrolled] for enrolled in (True, False))
    draws = np.random.default_rng(0).integers(len(by_conversation), size=(500, len(by_conversation)))
    rates = [speech_right([outcome for i in draw for outcome in by_conversation[i]]) for draw in draws]
    with_pauses = np.concatenate([outcome.is_right for outcome in outcomes]).mean()
    return {
        "speech time with the right label in the RTTM": against(speech_right(outcomes), target, " %"),
        "- 95 % interval, bootstrapped over conversations": "{:.0f}-{:.0f} %".format(
            *np.percentile(rates, (2.5, 97.5))
        ),
        "- enrolled speakers' speech": f"{speech_right(own):.1f} %",
        "- strangers' speech, left unnamed": f"{speech_right(strangers):.1f} %",
        "- counting the pauses within turns as speech": f"{100 * with_pauses:.1f} %",
        "median delay to the first right verdict": against(median_delay_s(own), 0.8, " s", 2, at_most=True),
        "- after a pause": f"{median_delay_s([o for o in own if o.turn.after_pause]):.2f} s",
        "- with no pause": f"{median_delay_s([o for o in own if not o.turn.after_pause]):.2f} s",
        "enrolled speakers' turns never named": f"{sum(math.isinf(o.delay_s) for o in own)} of {len(own)}",
        "enrolled speakers' turns misnamed for a while": f"{sum(o.misnamed for o in own)} of {len(own)}",
        "strangers' turns named for a while": f"{sum(o.misnamed for o in strangers)} of {len(strangers)}",
    }


def overlaps(model: Model, conversation: Conversation, quieter_db: int) -> Iterator[str]:
    """Whom the final verdicts name in each 10 ms, when each turn is laid over the next one."""
    for pair in pairwise(turn for turn in conversation.turns if turn.speaker):
        if pair[0].speaker != pair[1].speaker:
            length = min(turn.end - turn.start for turn in pair)
            first, second = (conversation.samples[turn.start :][:length] for turn in pair)
            mixed = first + second * (first.std() / second.std() * 10 ** (-quieter_db / 20))
            roles = {pair[0].speaker: "first", pair[1].speaker: "second", None: "nobody"}
            labels = rttm_labels([event for _, event in listen(model, mixed)], length // FRAME)
            yield from (roles.get(label, "third") for label in labels)


def enrol(names: Iterable[str], profile: Profile, **options: str) -> Model:
    folders = [READERS / "enrol" / name for name in sorted(names)]
    voices = {f.name: [read_audio(file, RATE) for file in sorted(f.glob("*.flac"))] for f in folders}
    return model_class(profile).train(voices, quiet, None, **options)


def measure(profile: Profile, target: float, **options: str) -> tuple[dict[str, str], list[list[str]]]:
    """The figures for conversations, and the rows for overlap."""
    outcomes: list[list[Outcome]] = []
    named: dict[int, Counter[str]] = {quieter_db: Counter() for quieter_db in (0, 10)}
    for conversation in conversations():
        model = enrol({turn.speaker for turn in conversation.turns if turn.speaker}, profile, **options)
        heard = list(listen(model, conversation.samples))
        if profile == "standard" and not outcomes:
            plot_timeline((event for _, event in heard), PLOTS / "timeline.png")
        outcomes.append(list(assess(conversation, heard)))
        for quieter_db, counts in named.items():
            counts.update(overlaps(model, conversation, quieter_db))
    rows = [
        [
            f"`{profile}`",
            f"{quieter_db} dB",
            *(f"{100 * counts[role] / counts.total():.0f} %" for role in ROLES),
        ]
        for quieter_db, counts in named.items()
    ]
    return figures(outcomes, target), rows


def main() -> None:
    standard, overlapping = measure("standard", 90)
    committee, more_overlapping = measure("committee", 94, encoder=str(campplus.exported()))
    rows = [(measured, standard[measured], committee[measured]) for measured in standard]
    publish("live.md", "conversations", table(("", "`standard`", "`committee`"), rows))
    header = "profile", "second voice quieter by", "names the first", "the second", "someone else", "nobody"
    publish("live.md", "overlap", table(header, overlapping + more_overlapping))


if __name__ == "__main__":
    main()
