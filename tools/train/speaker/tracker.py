"""Fits speaker/similarity.json, the settings of diarisation and of the live tracker, on held-back speakers.

    python -m train.speaker.tracker CLONES WORK [--profile standard|committee]

Each setting in turn is moved up and down for as long as that helps. The committee begins from standard's.
"""

import functools
import hashlib
import pickle
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from scipy.optimize import linear_sum_assignment

from bench.speaker import campplus
from bench.speaker.conversations import FRAME, Conversation, speech_frames
from talkwire.frames import Batch, Event, Floats
from talkwire_nodes import front_end
from talkwire_nodes.dsp import RATE
from talkwire_nodes.speaker import similarity
from talkwire_nodes.speaker.committee.encoder import SpeakerEncoder
from talkwire_nodes.speaker.diarize import find_turns
from talkwire_nodes.speaker.diarize.segments import Speech, segmented
from talkwire_nodes.speaker.model import Model, quiet
from talkwire_nodes.speaker.profiles import Profile, model_class
from talkwire_nodes.speaker.rttm import final_verdicts
from talkwire_nodes.speaker.tracker import Tracker
from train import recipe
from train.corpus import Archive
from train.speaker import conversations

Figures = dict[str, float]
"""Of which `loss` is made least."""
Spans = Iterable[tuple[float, float, object]]
_COUNTS = {"standard": (40, 40), "committee": (20, 20)}  # of households and of meetings
_STAGES: dict[Profile, tuple[dict[str, float], ...]] = {
    "standard": (
        {"same_from": 0.03, "half_frames": 25, "cut_cost": 0.4, "lag_frames": 2}
        | {"switch_cost": 0.2, "least_frames": 30},
        {"change_cost": 0.1, "join_margin": 0.02, "new_voice_frames": 15},
        {"doubt_cost": 0.1, "early_margin": 0.4, "odds_slope": 4, "most_gain": 0.7, "most_loss": 1}
        | {"same_cost": 0.15, "pooled_margin": 0.4, "most_pooled": 1, "name_margin": 0.05},
    ),
    "committee": (
        {"embedding_same_from": 0.03, "embedding_half_frames": 25, "embedding_weight": 0.5}
        | {"switch_cost": 0.2, "least_frames": 60},  # never under 1 s, as these conversations have no coughs
        {"join_margin": 0.04},
        {"early_margin": 0.4, "most_gain": 0.7, "most_loss": 1}
        | {"pooled_margin": 0.4, "most_pooled": 1, "name_margin": 0.1},
    ),
}
"""The settings that are fitted on files, on live voices and on live names, each with its step."""
_MOST_STRANGERS = 4  # percent of their speech that is named
_LEAST_GAIN = 0.03
_DELAY_S = 0.62  # in events' time, to which the front end and a block add about 0.15 s


class Trial(NamedTuple):
    conversation: Conversation
    rows: Floats
    truth: np.ndarray
    """For each 10 ms, who talks, or "" for nobody."""
    model: Model | None


def labelled(spans: Spans, frames: int) -> np.ndarray:
    labels = np.full(frames, "", "U40")
    for start, end, label in spans:
        labels[round(start * RATE / FRAME) : round(end * RATE / FRAME)] = label or ""
    return labels


def voice_figures(trials: Sequence[Trial], found: Iterable[Spans]) -> Figures:
    """Speaker confusion under the best pairing of voices and people, and the error in their count."""
    confused, miscounted = [], []
    for trial, spans in zip(trials, found, strict=True):
        given = labelled(spans, len(trial.truth))
        both = (trial.truth != "") & (given != "")
        (people, rows), (voices, columns) = (
            np.unique(labels[both], return_inverse=True) for labels in (trial.truth, given)
        )
        shared = np.bincount(rows * len(voices) + columns, minlength=len(people) * len(voices))
        shared = shared.reshape(len(people), len(voices))
        confused.append(100 * (1 - shared[linear_sum_assignment(-shared)].sum() / both.sum()))
        miscounted.append(len(voices) - len(people))
    home = np.array([trial.model is not None for trial in trials])
    return {
        "loss": float(np.mean(confused) + np.abs(miscounted).mean()),
        "confusion in households": float(np.mean(confused, where=home)),
        "in meetings": float(np.mean(confused, where=~home)),
        "voices too many": float(np.mean(miscounted)),
    }


def name_figures(trials: Sequence[Trial]) -> Figures:
    """A named stranger costs three times as much as an unnamed member, and far more beyond a limit."""
    own, strangers, delays, misnamed = [], [], [], []
    for trial in trials:
        if model := trial.model:
            events = followed(model, trial)
            turns = ((turn["start"], turn["end"], turn["speaker"]) for turn in final_verdicts(events))
            given, enrolled = labelled(turns, len(trial.truth)), np.isin(trial.truth, model.names)
            own.append((given == trial.truth)[enrolled])
            strangers.append(given[~enrolled & (trial.truth != "")] != "")
            named = [event for event in events if event.get("speaker")]
            for start, end, speaker, _ in trial.conversation.turns:
                about = [e for e in named if start <= (e["start"] + e["end"]) / 2 * RATE < end]
                if speaker not in model.names:
                    misnamed.append(any(not event["final"] for event in about))
                else:
                    first = min((e["time"] for e in about if e["speaker"] == speaker), default=np.inf)
                    delays.append(first - start / RATE)
    right, named_strangers = (100 * float(np.concatenate(flags).mean()) for flags in (own, strangers))
    delay_s = float(np.median(delays))
    loss = 0.8 * (100 - right) + 0.6 * named_strangers + 2 * max(named_strangers - _MOST_STRANGERS, 0)
    for_a_while = 100 * float(np.mean(misnamed))
    loss += 0.4 * for_a_while + 2 * delay_s + 40 * max(delay_s - _DELAY_S, 0)
    shares = {
        "enrolled right": right,
        "strangers named": named_strangers,
        "their turns for a while": for_a_while,
    }
    return {"loss": loss, **shares, "delay": delay_s}


def followed(model: Model, trial: Trial) -> list[Event]:
    return Tracker(model).step(Batch.one(0, 0, trial.rows), last=True).data


def descend(profile: Profile, steps: dict[str, float], measure: Callable[[], Figures]) -> None:
    """Changes the calibration that this process has loaded."""
    calibrations, moved = similarity.shipped(), True

    @functools.cache
    def figures(calibration: similarity.Calibration) -> Figures:
        calibrations[profile] = calibration
        return measure()

    best = calibrations[profile]
    while moved:
        moved = False
        for name, step in steps.items():
            for signed in (step, -step):
                while (value := round(getattr(best, name) + signed, 3)) > 0 or name.endswith("margin"):
                    other = msgspec.structs.replace(best, **{name: value})
                    if figures(other)["loss"] > figures(best)["loss"] - _LEAST_GAIN:
                        break
                    best, moved = other, True
    print(", ".join(f"{name} {value:.2f}" for name, value in figures(best).items()), flush=True)
    calibrations[profile] = best


def prepared(audio: Archive, profile: Profile) -> tuple[Model, list[Trial]]:
    """The model of nobody, and the trials, of which the households have a model of their own."""
    kind, options = (
        model_class(profile),
        {"encoder": str(campplus.exported())} if profile == "committee" else {},
    )

    def trained(voices: dict[str, list[Floats]], kept: Model | None = None) -> Model:
        return kind.train(voices, quiet, kept, **options)

    def trial(conversation: Conversation, model: Model | None) -> Trial:
        turns = ((start / RATE, end / RATE, speaker) for start, end, speaker, _ in conversation.turns)
        is_speech = speech_frames(conversation)
        truth = np.where(is_speech, labelled(turns, len(is_speech)), "")
        return Trial(conversation, front_end.extract(profile, conversation.samples), truth, model)

    everyone, (homes, meetings) = trained(conversations.readers(audio)), _COUNTS[profile]
    trials = [
        trial(conversation, trained({name: [] for name in names}, everyone))
        for names, conversation in conversations.households(audio, homes)
    ]
    return trained({}), trials + [trial(one, None) for one in conversations.meetings(audio, meetings)]


def fit(profile: Profile, nobody: Model, trials: Sequence[Trial]) -> None:
    @functools.lru_cache(maxsize=3)
    def heard(cut_cost: float) -> list[Speech]:
        return [segmented(nobody, [trial.rows], cut_cost) for trial in trials]

    def in_files() -> Figures:
        calibration = similarity.calibration_for(nobody)
        found = (find_turns(nobody, {None: one}, calibration)[0] for one in heard(calibration.cut_cost))
        return voice_figures(trials, ([turn[:3] for turn in turns] for turns in found))

    def live() -> Figures:
        found = (final_verdicts(followed(nobody, trial)) for trial in trials)
        return voice_figures(trials, ([(e["start"], e["end"], e["voice"]) for e in own] for own in found))

    for steps, measure in zip(_STAGES[profile], (in_files, live, lambda: name_figures(trials)), strict=True):
        descend(profile, steps, measure)


def remember_embeddings(path: Path) -> Callable[[], object]:
    """Makes encoders answer from memory, as most of their questions repeat. Returns how to save that."""
    known, embed = pickle.loads(path.read_bytes()) if path.exists() else {}, SpeakerEncoder.__call__

    def remembered(self: SpeakerEncoder, samples: Floats) -> Floats:
        if (key := hashlib.sha1(samples.tobytes()).digest()) not in known:
            known[key] = embed(self, samples)
        return known[key]

    SpeakerEncoder.__call__ = remembered  # type: ignore[method-assign]
    return lambda: path.write_bytes(pickle.dumps(known))


def main() -> None:
    parser = recipe.parser(__doc__)
    parser.add_argument("--profile", choices=list(_STAGES), help="fit only this one")
    options = parser.parse_args()
    audio, calibrations = recipe.begin(options), similarity.shipped()
    save_embeddings = remember_embeddings(options.work / "conversation-embeddings.pickle")
    for profile in (one for one in _STAGES if options.profile in (None, one)):
        print(f"{profile}: files, live voices, live names", flush=True)
        own = {name: getattr(calibrations[profile], name) for steps in _STAGES[profile] for name in steps}
        calibrations[profile] = msgspec.structs.replace(calibrations["standard"], **own)
        fit(profile, *prepared(audio, profile))
        save_embeddings()
        Path(str(similarity.CALIBRATION)).write_bytes(
            msgspec.json.format(msgspec.json.encode(calibrations)) + b"\n"
        )


if __name__ == "__main__":
    main()
