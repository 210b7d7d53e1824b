"""`talkwire identify`."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from talkwire.errors import TalkwireError
from talkwire_tools.commands.options import Channel, Json, RawRate, Speakers
from talkwire_tools.terminal import note, progress, result, result_json

if TYPE_CHECKING:
    from talkwire_nodes.speaker.model import Model

Files = Annotated[
    list[str], Argument(metavar="FILE...", help="Audio files or folders, or - for standard input.")
]
Jobs = Annotated[int, Option("--jobs", min=1, max=256, metavar="N", help="Work on N files at once.")]
Scheduler = Annotated[
    str | None, Option("--scheduler", metavar="URL", help="Use a Dask cluster that sees the same paths.")
]
Threshold = Annotated[
    float | None,
    Option("--threshold", min=0, max=1, metavar="P", help="Name a speaker from this confidence."),
]


def identify(
    files: Files,
    speakers: Speakers = None,
    json: Json = False,
    threshold: Threshold = None,
    channel: Channel = None,
    rate: RawRate = None,
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
) -> None:
    """Say who is talking in each file."""
    from talkwire_nodes.speaker.store import Store
    from talkwire_tools.jobs import each, reachable
    from talkwire_tools.recordings import with_folders_opened

    store = Store(speakers)
    store.require_speakers()
    files = with_folders_opened(files)
    paths = reachable(files, jobs, scheduler)
    work = functools.partial(_verdict, store.path.absolute(), store.revision(), threshold, channel, rate)
    failed = False
    with progress("identifying") as advance:
        for done, (file, outcome) in enumerate(
            zip(files, each(work, paths, jobs, scheduler), strict=True), 1
        ):
            advance(done, len(files))
            if isinstance(outcome, TalkwireError):
                note(outcome)
                failed = True
            elif json:
                result_json({"file": file, **outcome})
            else:
                result(f"{file}: {_in_words(outcome)}")
    if failed:
        raise Exit(2)


def _in_words(verdict: dict[str, Any]) -> str:
    if verdict["best"] is None:
        return "no speech"
    if verdict["speaker"] is None:
        return f"unknown (nearest {verdict['best']}, confidence {verdict['confidence']:.2f})"
    return f"{verdict['speaker']} (confidence {verdict['confidence']:.2f})"


def _verdict(
    store: Path, revision: object, threshold: float | None, channel: int | None, rate: int | None, path: str
) -> dict[str, Any]:
    from talkwire_nodes.audio.files import AudioFile
    from talkwire_nodes.dsp import RATE
    from talkwire_nodes.speaker.runs import judge_runs, speech_runs

    model = loaded_model(store, revision)
    with AudioFile(path, channel, rate) as file:
        return judge_runs(model, speech_runs(model, file.blocks(rate=RATE)), threshold)._asdict()


@functools.lru_cache(maxsize=1)
def loaded_model(path: Path, revision: object) -> "Model":
    """Loaded once a worker. A cluster's workers outlive a command, so the revision is part of the key."""
    from talkwire_nodes.speaker.store import Store

    return Store(path).model()
