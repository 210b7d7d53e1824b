"""`talkwire evaluate`."""

from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from talkwire.errors import TalkwireError
from talkwire_tools.commands.identify import Threshold
from talkwire_tools.commands.options import Channel, Force, Json, Speakers
from talkwire_tools.terminal import check_output, note, progress, result, result_json

if TYPE_CHECKING:
    from talkwire_nodes.speaker.model import Model
    from talkwire_tools.evaluation import Trial

_MOST_STAND_INS = 8


def evaluate(
    folders: Annotated[
        list[Path],
        Argument(metavar="DIR...", help="A subfolder for each speaker. Those not enrolled are strangers."),
    ],
    seconds: Annotated[
        float, Option("--seconds", min=0.25, max=600, metavar="S", help="Cut files into trials this long.")
    ] = 3,
    plot: Annotated[Path | None, Option("--plot", metavar="PNG", help="Draw who was taken for whom.")] = None,
    threshold: Threshold = None,
    save: Annotated[bool, Option("--save", help="Keep the suggested threshold in the store.")] = False,
    channel: Channel = None,
    speakers: Speakers = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Measure accuracy on your own recordings, and suggest a threshold. Use other audio than you enrolled."""
    from talkwire_nodes.speaker.store import Store
    from talkwire_tools import evaluation
    from talkwire_tools.recordings import by_speaker

    store = Store(speakers)
    store.require_speakers()
    files = [(name, path) for top in folders for name, paths in by_speaker(top).items() for path in paths]
    _check_spelling({name for name, _ in files}, {entry["name"] for entry in store.speakers()})
    if plot:
        if str(plot) == "-":
            raise TalkwireError("--plot needs the name of a file")
        check_output(plot, force, store.path, *(path for _, path in files))
        if not find_spec("matplotlib"):
            raise TalkwireError("--plot needs Matplotlib: pip install 'talkwire[plot]'")
    model, judge = store.model(), _Judge(seconds, channel)
    threshold, default = model.threshold if threshold is None else threshold, store.threshold()["default"]
    trials = list(judge.trials(model, files, "evaluating"))
    own = [trial for trial in trials if trial.truth]
    if not own:
        raise TalkwireError(
            "no subfolder with speech is named after an enrolled speaker; see `speakers list`"
        )
    without_speech, stand_ins = judge.without_speech, len(own) == len(trials) and len(model.names) > 1
    as_strangers = [trial for trial in trials if not trial.truth]
    for name in sorted({str(trial.truth) for trial in own})[:_MOST_STAND_INS] if stand_ins else ():
        theirs = [file for file in files if file[0] == name and file[1] not in judge.unreadable]
        as_strangers += judge.trials(store.model_without(name), theirs, f"{name} as a stranger")
    strangers = evaluation.by_stranger(as_strangers)
    # Stand-ins meet a smaller store than a stranger would, so they give no rate and lower no threshold.
    suggested = evaluation.suggest_threshold(strangers, default, lower=not stand_ins)
    at_suggested = None if suggested is None else evaluation.rates(trials, suggested)
    if at_suggested and not stand_ins:
        at_suggested["strangers_named"] = evaluation.held_out_rate(strangers, default)
    # Files that could not be read may have been the very strangers that would have raised it.
    saved = save and suggested is not None and not judge.unreadable
    if saved:
        store.set_threshold(suggested)
    summary = {
        "trials": len(own),
        "without_speech": without_speech,
        "strangers": len(strangers),
        "stranger_trials": len(as_strangers),
        "strangers_are_stand_ins": stand_ins,
        "top1": evaluation.share(trial.best == trial.truth for trial in own),
        "current": evaluation.rates(trials, threshold),
        "suggested": at_suggested,
        "saved": saved,
        "speakers": {
            name: evaluation.share(trial.answer(threshold) == name for trial in own if trial.truth == name)
            for name in sorted({str(trial.truth) for trial in own})
        },
    }
    if json:
        result_json(summary)
    else:
        for line in _in_words(summary):
            result(line)
    if plot:
        evaluation.plot_confusion(trials, threshold, plot)
    if save and not saved:
        cause = "some files could not be read" if judge.unreadable else "there is none to suggest"
        raise TalkwireError(f"no threshold was saved, as {cause}")
    if judge.unreadable:
        raise Exit(2)


def _check_spelling(folders: set[str], enrolled: set[str]) -> None:
    """An enrolled speaker who was taken for a stranger would spoil every figure."""
    spellings = {name.casefold(): name for name in enrolled}
    for folder in sorted(folders - enrolled):
        if name := spellings.get(folder.casefold()):
            raise TalkwireError(
                f"the folder {folder} differs only in case from the speaker {name}; rename it"
            )


class _Judge:
    def __init__(self, seconds: float, channel: int | None) -> None:
        self.seconds, self.channel = seconds, channel
        self.unreadable: set[Path] = set()
        self.without_speech = 0

    def trials(self, model: "Model", files: list[tuple[str, Path]], label: str) -> Iterator["Trial"]:
        from talkwire_nodes.audio.files import AudioFile
        from talkwire_nodes.dsp import RATE
        from talkwire_nodes.speaker.identify import identify
        from talkwire_tools.evaluation import Trial, windows

        with progress(label) as advance:
            for done, (name, path) in enumerate(files):
                advance(done, len(files))
                try:
                    with AudioFile(path, self.channel) as file:
                        pieces = windows(file.blocks(rate=RATE), round(self.seconds * RATE))
                        verdicts = [identify(model, [piece]) for piece in pieces]
                except TalkwireError as error:
                    note(error)
                    self.unreadable.add(path)
                    continue
                self.without_speech += sum(verdict.best is None for verdict in verdicts)
                truth = name if name in model.names else None
                yield from (Trial(truth, v.best, v.confidence, name) for v in verdicts if v.best is not None)


def _in_words(summary: dict[str, Any]) -> Iterable[str]:
    from talkwire_tools.evaluation import ENOUGH_STRANGERS

    def percent(share: float | None) -> str:
        return "-" if share is None else f"{100 * share:.1f} %"

    width = max(map(len, summary["speakers"]))
    for name, right in summary["speakers"].items():
        yield f"{name:{width}}  {percent(right):>7} named right"
    yield ""
    who = (
        "enrolled speakers left out in turn, as strangers"
        if summary["strangers_are_stand_ins"]
        else f"strangers ({summary['strangers']} in all)"
    )
    yield f"{summary['trials']} trials of enrolled speakers and {summary['stranger_trials']} of {who}"
    if summary["without_speech"]:
        yield f"{summary['without_speech']} more held no speech and are not counted"
    yield f"accuracy: the nearest speaker is the right one in {percent(summary['top1'])}"
    yield ""
    yield f"{'':10}{'threshold':>10}{'right':>9}{'wrong':>9}{'unknown':>9}{'strangers named':>17}"
    for label in ("current", "suggested"):
        if row := summary[label]:
            shares = "".join(f"{percent(row[key]):>9}" for key in ("right", "wrong", "unknown"))
            yield f"{label:10}{row['threshold']:10.3f}{shares}{percent(row['strangers_named']):>17}"
    if summary["strangers_are_stand_ins"] or not summary["strangers"]:
        yield "to measure how often strangers are named, add subfolders of people who are not enrolled"
    if summary["strangers_are_stand_ins"] or summary["strangers"] < ENOUGH_STRANGERS:
        what = "a threshold below the default" if summary["suggested"] else "a threshold"
        yield f"it takes {ENOUGH_STRANGERS} different strangers to suggest {what}"
    if summary["saved"]:
        yield f"saved the threshold {summary['suggested']['threshold']:g} in the store"
