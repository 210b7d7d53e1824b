"""The weights of the fusion's terms and the thresholds, for each size of store, and how well they do."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench.report import table
from talkwire.frames import Floats, Ints
from talkwire_nodes.speaker.committee import CommitteeModel, fusion
from talkwire_nodes.speaker.model import STORES, open_set_confidence
from talkwire_nodes.speaker.standard.calibration import NARROWNESS
from talkwire_nodes.speaker.standard.network import STRIDE
from train.committee.hearing import Household
from train.speaker.calibration import Trials, fit_threshold, fit_weights, stores

_HOUSEHOLD = 4


class Sitting(NamedTuple):
    """One store's trials, by its speakers and by strangers from the same corpus."""

    trials: Trials
    opinions: fusion.Opinions
    members: Ints
    standard_threshold: float

    @property
    def asked(self) -> NDArray[np.bool_]:
        return open_set_confidence(self.opinions.standard) < CommitteeModel.sure_from

    def unless_sure(self, fused: Floats) -> Floats:
        return np.where(self.asked[:, None], fused, self.opinions.standard)


def fit(heard: Mapping[str, Household]) -> dict[str, Any]:
    """The weights are fitted on all trials, and the thresholds with the encoder skipped where it is."""
    separations = heard["own"].separations
    fitted: dict[str, Any] = {"separation": _rounded(separations.mean(0)), "weights": [], "thresholds": []}
    by_size = {size: list(sittings(heard, size)) for size in STORES}
    for own in by_size.values():
        weights = fit_weights([one.trials for one in own], (np.ones(len(one.trials.own)) for one in own))
        judged = (one.unless_sure(one.trials.terms @ weights) for one in own)
        fitted["weights"].append(_rounded(weights))
        fitted["thresholds"].append(fit_threshold([one.trials for one in own], judged))
    print(results(by_size[_HOUSEHOLD], separations, fitted))
    return fitted


def sittings(heard: Mapping[str, Household], size: int) -> Iterator[Sitting]:
    for channel, (standard, cosines, _) in heard.items():
        for corpus, members, store in stores(standard, size):
            rows = np.flatnonzero(standard.corpora[standard.speakers] == corpus)
            sums, frames = standard.sums[rows], standard.frames[rows]
            opinions = fusion.Opinions(
                store.judge(sums, frames).scores,
                cosines[np.ix_(rows, members)],
                frames,
                sums[:, NARROWNESS] / (frames // STRIDE),
                standard.arrays["narrowness"][members],
            )
            talking = standard.speakers[rows, None] == members
            labels = standard.conditions[rows], standard.seconds[rows]
            trials = Trials((channel, corpus), fusion.terms(opinions), talking, *labels)
            yield Sitting(trials, opinions, members, store.threshold)


def results(households: Sequence[Sitting], separations: Floats, fitted: dict[str, Any]) -> str:
    """Percentages of windows of 1 s and of 3 s, on the speakers of the fit."""
    rows: dict[tuple[str, str], list[Floats]] = {}
    for sitting in households:
        trials, opinions, members, threshold = sitting
        channel, judged = trials.household[0], {"standard": (opinions.standard, threshold)}
        for name, own in {"committee": None, "calibrated from the store": separations[members]}.items():
            if own is None or channel == "own":
                fused = fusion.Fusion(len(members), own, fitted)
                judged[name] = sitting.unless_sure(fused.log_odds(opinions)), fused.threshold(threshold)
        for name, (odds, least) in judged.items():
            named, right = (
                open_set_confidence(odds) >= least,
                trials.own[np.arange(len(odds)), odds.argmax(1)],
            )
            columns = trials.seconds, trials.own.any(1), named & right, named, sitting.asked
            rows.setdefault((channel, name), []).append(np.stack(columns))
    header = "channel", "system", "rightly named", "strangers named", "`standard` in doubt"
    return table(header, ((*key, *_shares(np.hstack(own))) for key, own in rows.items()))


def _shares(columns: Floats) -> Iterator[str]:
    seconds, enrolled, right, named, asked = columns
    for values, of_enrolled in ((right, 1), (named, 0), (asked, 1)):
        chosen = ((seconds == length) & (enrolled == of_enrolled) for length in (1, 3))
        yield "; ".join(f"{100 * values[some].mean():.1f}" for some in chosen)


def _rounded(values: Floats) -> list[float]:
    return [round(value, 4) for value in values.tolist()]
