"""Identification accuracy of the standard and committee profiles beside CAM++, for docs/accuracy.md."""

from collections.abc import Iterator, Mapping

from bench.report import against, publish, table
from bench.speaker import trials as speaker_trials
from bench.speaker.measures import (
    Contender,
    Outcomes,
    interval,
    lasting,
    open_set,
    rightly_named,
    strangers_named,
    top_1,
)
from bench.speaker.systems import systems
from bench.speaker.trials import CLEAN, CONDITIONS

STORES, LENGTHS_S = (1, 4, 24), (1, 3)
HEADLINE = {"standard": (94, 98, 90, 96, 75, 88), "committee": (97.5, 99.5, 98, 99, 92, 97)}
HOUSEHOLDS = {
    ("standard", "readers"): (75, 88),
    ("standard", "crowd"): (None, 95),
    ("committee", "readers"): (88, 93),
    ("committee", "crowd"): (None, 98),
}
MOST_STRANGERS, LEAST_NAMED = 5, 75
NARROW_ENROLMENT = "enrolled at 8 kHz"
Results = Mapping[str, Mapping[str, list[Outcomes]]]
"""By system and corpus: with everybody enrolled, and then for each of `STORES`."""


def headline(results: Results) -> str:
    columns = ("crowd", "crowd", top_1), ("readers", "readers", top_1), ("open-set", "readers", open_set)
    rows = []
    for name, own in results.items():
        targets, cells = iter(HEADLINE.get(name, ())), []
        for _, corpus, measure in columns:
            for outcomes in (lasting(seconds, own[corpus][0]) for seconds in LENGTHS_S):
                cells.append(
                    f"{against(measure(outcomes), next(targets, None))} {interval(measure, outcomes)}"
                )
        rows.append([name, *cells])
    return table(["%", *(f"{title} {seconds} s" for title, _, _ in columns for seconds in LENGTHS_S)], rows)


def households(results: Results) -> str:
    rows = []
    for (name, corpus), least in HOUSEHOLDS.items():
        for size, outcomes in zip(STORES, results[name][corpus][1:], strict=True):
            short, long = (lasting(seconds, outcomes) for seconds in LENGTHS_S)
            named = [
                f"{against(rightly_named(some), target)} {interval(rightly_named, some)}"
                for some, target in zip((short, long), least if size == 4 else (None, None), strict=True)
            ]
            strangers = against(strangers_named(outcomes), MOST_STRANGERS, at_most=True)
            by_length = f"{strangers_named(short):.1f} / {strangers_named(long):.1f}"
            rows.append((name, corpus, size, *named, strangers, by_length))
    header = (
        "%",
        "corpus",
        "enrolled",
        "rightly named, 1 s",
        "rightly named, 3 s",
        "strangers named",
        "1 s / 3 s",
    )
    return table(header, rows)


def conditions(readers: Mapping[str, Contender], narrow: Mapping[str, Contender]) -> Iterator[list[str]]:
    for condition in (*list(CONDITIONS)[1:], NARROW_ENROLMENT):
        trials = speaker_trials.trials("readers", condition if condition in CONDITIONS else CLEAN)
        for name, contender in (readers if condition in CONDITIONS else narrow).items():
            by_size = contender.outcomes(trials, *STORES, only_strangers=True)
            cells = [
                f"{measure(lasting(s, by_size[-1])):.1f}" for measure in (top_1, open_set) for s in LENGTHS_S
            ]
            if name in HEADLINE:
                cells += [
                    against(rightly_named(lasting(3, by_size[1])), LEAST_NAMED),
                    against(max(map(strangers_named, by_size)), MOST_STRANGERS, at_most=True),
                ]
            yield [condition, name, *cells, "", ""][:8]


def main() -> None:
    with systems() as named:
        results: dict[str, dict[str, list[Outcomes]]] = {name: {} for name in named}
        for corpus in ("crowd", "readers"):
            voices, trials = speaker_trials.voices(corpus), speaker_trials.trials(corpus)
            contenders = {name: Contender(system, voices) for name, system in named.items()}
            for name, contender in contenders.items():
                sizes = contender.size, *(STORES if name in HEADLINE else ())
                results[name][corpus] = contender.outcomes(trials, *sizes, only_strangers=corpus == "readers")
        publish("accuracy.md", "speakers", headline(results))
        publish("accuracy.md", "households", households(results))
        at_8_khz = {who: list(map(speaker_trials.at_8_khz, clips)) for who, clips in voices.items()}
        narrow = {name: Contender(system, at_8_khz) for name, system in named.items()}
        measures = (
            "top-1, 1 s",
            "top-1, 3 s",
            "open-set, 1 s",
            "open-set, 3 s",
            "rightly named",
            "strangers named",
        )
        publish(
            "accuracy.md", "conditions", table(("condition", "%", *measures), conditions(contenders, narrow))
        )


if __name__ == "__main__":
    main()
