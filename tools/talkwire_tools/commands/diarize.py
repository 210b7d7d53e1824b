"""`talkwire diarize`."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from talkwire.errors import TalkwireError
from talkwire_tools.commands.identify import Files, Jobs, Scheduler, Threshold, loaded_model
from talkwire_tools.commands.options import Channel, Force, Json, RawRate, Speakers
from talkwire_tools.commands.replay import check_distinct, output_path, recording_name
from talkwire_tools.terminal import check_outputs, note, progress, result, result_json

if TYPE_CHECKING:
    from talkwire_nodes.speaker.diarize import Diarization
    from talkwire_tools.turn_formats import Report


def _output(name: str, what: str) -> Any:
    return Option(f"--{name}", metavar="FILE", help=what)


def diarize(
    files: Files,
    voices: Annotated[
        int | None,
        Option("--voices", min=1, max=100, metavar="N", help="How many people talk, if you know."),
    ] = None,
    speakers: Speakers = None,
    json: Json = False,
    rttm: Annotated[
        str | None, _output("rttm", "Write RTTM; {name} is the input's name, - is stdout.")
    ] = None,
    csv: Annotated[str | None, _output("csv", "Write a table, likewise.")] = None,
    srt: Annotated[str | None, _output("srt", "Write subtitles that say who talks, likewise.")] = None,
    labels: Annotated[str | None, _output("labels", "Write labels for Audacity, likewise.")] = None,
    png: Annotated[str | None, _output("png", "Draw the turns; takes {name} too.")] = None,
    force: Force = False,
    threshold: Threshold = None,
    channel: Channel = None,
    rate: RawRate = None,
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
) -> None:
    """Say who spoke when in each file, and for how long. Nobody need be enrolled."""
    from talkwire_nodes.speaker.store import Store
    from talkwire_tools.jobs import each, reachable
    from talkwire_tools.recordings import with_folders_opened
    from talkwire_tools.timeline import require_matplotlib
    from talkwire_tools.turn_formats import Report

    patterns = {"rttm": rttm, "csv": csv, "srt": srt, "labels": labels, "png": png}
    printed = [kind for kind, pattern in patterns.items() if pattern == "-"] + ["json"] * json
    if png == "-":
        raise TalkwireError("--png needs the name of a file")
    if len(printed) > 1:
        raise TalkwireError(f"--{printed[0]} and --{printed[1]} would share standard output; give one a file")
    if png:
        require_matplotlib()
    files, store = with_folders_opened(files), Store(speakers)
    outputs = [
        {kind: path for kind, pattern in patterns.items() if (path := output_path(pattern, file))}
        for file in files
    ]
    check_outputs(everything := [path for own in outputs for path in own.values()], force, map(Path, files))
    check_distinct(everything)
    key = store.path.absolute(), store.revision()
    if speakers is not None and not store.path.exists():
        note(f"naming nobody, as there is no speaker store {store.path}")
    if jobs == 1 and scheduler is None:
        loaded_model(*key)  # a store that cannot be read is one error, and not one for each file
    work = functools.partial(_diarization, *key, voices, threshold, channel, rate)
    shown = 0
    with progress("diarising") as advance:
        for index, outcome in enumerate(each(work, reachable(files, jobs, scheduler), jobs, scheduler)):
            advance(index + 1, len(files))
            if isinstance(outcome, TalkwireError):
                note(outcome)
                continue
            report = Report(files[index], recording_name(files[index]), channel, outcome)
            if voices and 0 < len(outcome.voices) < voices:
                note(f"{report.file} holds too little speech for {voices} voices")
            for kind, path in outputs[index].items():
                _write(report, kind, path)
            _print(report, printed[0] if printed else None, len(files) > 1, first=not shown)
            shown += 1
    if shown < len(files):
        raise Exit(2)


def _print(report: "Report", kind: str | None, several: bool, first: bool) -> None:
    from talkwire_tools.turn_formats import CSV_HEADER, FORMATS, in_words

    if kind == "json":
        for turn in report.found.turns:
            result_json({"file": report.file, **turn._asdict()})
    elif kind is None:
        for line in in_words(report):
            result(f"{report.file}: {line}" if several and line else line)
    else:
        for line in FORMATS[kind](report):
            if first or (kind, line) != ("csv", CSV_HEADER):
                print(line)


def _write(report: "Report", kind: str, path: Path) -> None:
    from talkwire_nodes.outputs import whole_file
    from talkwire_tools.timeline import plot_timeline
    from talkwire_tools.turn_formats import FORMATS, as_events

    if kind == "png":
        plot_timeline(as_events(report), path)
        return
    text = "".join(f"{line}\n" for line in FORMATS[kind](report))
    with whole_file(path) as file:  # Excel takes a table for UTF-8 only if it has a byte order mark
        file.write(text.encode("utf-8-sig" if kind == "csv" and not text.isascii() else "utf-8"))


def _diarization(
    store: Path,
    revision: object,
    voices: int | None,
    threshold: float | None,
    channel: int | None,
    rate: int | None,
    path: str,
) -> "Diarization":
    from talkwire_nodes.speaker.diarize import diarization
    from talkwire_nodes.speaker.diarize.recording import opened_file

    with opened_file(path, channel, rate) as recording:
        return diarization(recording, loaded_model(store, revision), voices, threshold)
