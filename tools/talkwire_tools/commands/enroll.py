"""`talkwire enroll`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from talkwire.errors import Refused, TalkwireError
from talkwire_nodes.speaker.profiles import Profile
from talkwire_tools.commands.options import Channel, Connect, Device, Json, Key, RawRate, Speakers
from talkwire_tools.terminal import note, progress, result, result_json

if TYPE_CHECKING:
    from talkwire import Client
    from talkwire.sourced_audio import SourcedAudio

    Voices = Mapping[str, list[SourcedAudio]]


ProfileOption = Annotated[
    Profile | None,
    Option("--profile", help="Retrain all for this. Default: the store's, or standard."),
]
Encoder = Annotated[
    str | None, Option("--encoder", metavar="FILE|HUB_NAME", help="The committee's ONNX speaker encoder.")
]


_MICROPHONE_S = 60


def enroll(
    name: Annotated[
        str | None, Argument(metavar="NAME", help="A new speaker, or one to add audio to.")
    ] = None,
    files: Annotated[list[Path] | None, Argument(metavar="FILE...", help="Audio files or folders.")] = None,
    mic: Annotated[bool, Option("--mic", help="Record until there is enough speech.")] = False,
    stream: Annotated[
        str | None, Option("--stream", metavar="STREAM", help="Take the next speech in a daemon's stream.")
    ] = None,
    folder: Annotated[
        Path | None, Option("--from", metavar="DIR", help="Enrol each subfolder under its name.")
    ] = None,
    start: Annotated[
        float | None, Option("--start", min=0, metavar="S", help="Take the file from this second on.")
    ] = None,
    seconds: Annotated[
        float | None,
        Option("--seconds", metavar="S", help="Take this much of the file, the microphone or the speech."),
    ] = None,
    voice: Annotated[
        int | None, Option("--voice", min=1, metavar="N", help="Take this voice of `diarize` from the file.")
    ] = None,
    voices: Annotated[
        int | None, Option("--voices", min=1, max=100, metavar="N", help="With --voice: as for `diarize`.")
    ] = None,
    wait: Annotated[bool, Option("--wait", help="With --stream: wait for it to begin.")] = False,
    replace: Annotated[bool, Option("--replace", help="Erase the speaker's earlier audio.")] = False,
    force: Annotated[
        bool, Option("--force", help="Take clipped or noisy audio, or what seems to mix people up.")
    ] = False,
    profile: ProfileOption = None,
    encoder: Encoder = None,
    device: Device = None,
    channel: Channel = None,
    rate: RawRate = None,
    speakers: Speakers = None,
    connect: Connect = None,
    key: Key = None,
    json: Json = False,
) -> None:
    """Teach Talkwire a voice, from files, the microphone or a daemon's stream."""
    from talkwire_nodes.speaker.store import Store, enrol
    from talkwire_nodes.speaker.store.sources import Span, audio_files, read_clip
    from talkwire_tools.recordings import Recordings, by_speaker, read_voice

    ways = [bool(files), mic, stream is not None, folder is not None]
    if ways.count(True) != 1 or (name is None) != (folder is not None):
        raise TalkwireError(
            "say `enroll NAME FILE...`, `enroll NAME --mic`, `enroll NAME --stream STREAM` "
            "or `enroll --from DIR`"
        )
    if (connect or stream is not None) and (profile or encoder):
        raise TalkwireError("a daemon's profile is changed on its own machine, with `speakers retrain`")
    if stream is not None and speakers:
        raise TalkwireError("a stream is enrolled in its daemon's store; give --connect, not --speakers")
    if wait and stream is None:
        raise TalkwireError("--wait is only for --stream")
    _check_part(files or [], start, seconds, voice, voices, is_live=mic or stream is not None)
    if folder is not None:
        paths = by_speaker(folder)
    else:
        name = enrol.checked_name(name or "")
        paths = {
            name: [file for path in files or () for file in (audio_files(path) if path.is_dir() else [path])]
        }

    if voice is None:
        span = Span(start or 0, seconds)
        recordings = Recordings(paths, lambda path: read_clip(path, channel, rate, force, span))
    else:  # now, since loading the store's model may write to it, which the enrolment would not allow
        [[file]] = paths.values()
        speech = read_voice(file, voice, voices, Store(speakers), channel, rate)
        recordings = Recordings(paths, lambda path: speech)

    def refused(error: TalkwireError) -> None:
        note(error)
        recordings.failed = True

    def audio(enrolled: Callable[[], object]) -> "Voices":
        if not mic:
            return recordings
        from talkwire_tools.microphone import record_voice

        enrolled()  # a bad store or address shows before anybody has read aloud for nothing
        return {str(name): [record_voice(device, channel, seconds or _MICROPHONE_S)]}

    if stream is not None:
        with daemon(connect, key, speakers) as client:
            reports = [_enroll_stream(client, str(name), stream, seconds, replace, force, wait)]
    elif connect:
        with daemon(connect, key, speakers) as client:
            reports = enroll_remotely(client, audio(client.speakers), replace, force, refused)
    else:
        store = Store(speakers)
        heard = audio(store.speakers)
        with progress("enrolling") as advance:
            reports = store.enroll(
                heard,
                profile,
                replace=replace,
                force=force,
                progress=advance,
                refused=refused,
                **model_options(encoder),
            )
    for report in reports:
        for index, reason in report["skipped"]:
            note(f"skipped {recordings.read[report['name']][index]}: {reason}")
        if json:
            result_json(report)
        else:
            result(_in_words(report))
    if recordings.failed:
        raise Exit(2)


def _check_part(
    files: list[Path],
    start: float | None,
    seconds: float | None,
    voice: int | None,
    voices: int | None,
    is_live: bool,
) -> None:
    """An option that picks a part is never ignored, since the whole may hold other people."""
    from talkwire.protocol import MAX_ENROL_S, MAX_POSITION

    if seconds is not None and not 0 < seconds <= MAX_ENROL_S:
        raise TalkwireError(f"--seconds takes more than 0 and up to {MAX_ENROL_S}, not {seconds:g}")
    if start is not None and not start < MAX_POSITION:
        raise TalkwireError(f"--start takes a time in seconds, not {start:g}")
    is_span = start is not None or (seconds is not None and not is_live)
    if voices and not voice:
        raise TalkwireError("--voices only says how the voices were numbered; pick one with --voice")
    if is_span and voice:
        raise TalkwireError("give --voice, or --start and --seconds, not both")
    if (is_span or voice) and (len(files) != 1 or files[0].is_dir()):
        raise TalkwireError("--start, --seconds and --voice pick a part of one file; say `enroll NAME FILE`")


def _enroll_stream(
    client: "Client", name: str, stream: str, seconds: float | None, replace: bool, force: bool, wait: bool
) -> dict[str, Any]:
    from talkwire.client.stream_speech import ENOUGH_S

    with progress("speech so far") as advance:

        def show(speech_s: float, wanted_s: float) -> None:
            if not speech_s:
                note(f"listening to {stream}: let {name} alone talk there for {wanted_s:g} s")
            advance(round(100 * speech_s), round(100 * wanted_s))

        return client.enroll_stream(name, stream, seconds or ENOUGH_S, replace, force, show, wait=wait)


def model_options(encoder: str | None) -> dict[str, Any]:
    """A file is remembered by its absolute path, so that the store works from any folder."""
    if encoder is None:
        return {}
    return {"encoder": str(Path(encoder).absolute()) if Path(encoder).exists() else encoder}


def daemon(url: str | None, key: Path | None, speakers: Path | None) -> "Client":
    from talkwire import Client

    if speakers is not None:
        raise TalkwireError("give --speakers for a file or --connect for a daemon, not both")
    return Client(url, key=key)


def enroll_remotely(
    client: "Client", voices: "Voices", replace: bool, force: bool, refused: Callable[[TalkwireError], None]
) -> list[dict[str, Any]]:
    reports = []
    with progress("enrolling") as advance:
        for done, name in enumerate(voices):
            advance(done, len(voices))
            try:
                clips = voices[name]
            except TalkwireError as error:
                refused(error)
                continue
            try:
                reports.append(client.enroll(name, clips, replace=replace, force=force))
            except Refused as error:
                refused(error)
    return reports


def _in_words(report: dict[str, Any]) -> str:
    advice = f"; {report['wanted_s']:.0f} s more would make it surer" if report["wanted_s"] >= 1 else ""
    added, is_new = report["added"], len(report["added"]) == report["clips"]
    clips = (
        f" (added clip{'s' * (len(added) > 1)} {', '.join(map(str, added))})" if added else " (nothing new)"
    )
    speech = f"{report['speech_s']:.1f} s of speech{'' if is_new else clips}"
    return f"{report['name']}: enrolled with {speech}{advice}"
