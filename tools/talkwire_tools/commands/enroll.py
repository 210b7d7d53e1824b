"""`talkwire enroll`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from talkwire.errors import Refused, TalkwireError
from talkwire_nodes.speaker.profiles import Profile
from talkwire_tools.commands.options import Channel, Connect, Device, Json, Key, RawRate, Speakers
from talkwire_tools.terminal import note, progress, result, result_json

if TYPE_CHECKING:
    from talkwire import Client
    from talkwire_nodes.speaker.model import Voices


ProfileOption = Annotated[
    Profile | None,
    Option("--profile", help="Retrain all for this. Default: the store's, or standard."),
]
Encoder = Annotated[
    str | None, Option("--encoder", metavar="FILE|HUB_NAME", help="The committee's ONNX speaker encoder.")
]


def enroll(
    name: Annotated[
        str | None, Argument(metavar="NAME", help="A new speaker, or one to add audio to.")
    ] = None,
    files: Annotated[list[Path] | None, Argument(metavar="FILE...", help="Audio files or folders.")] = None,
    mic: Annotated[bool, Option("--mic", help="Record until there is enough speech.")] = False,
    folder: Annotated[
        Path | None, Option("--from", metavar="DIR", help="Enrol each subfolder under its name.")
    ] = None,
    replace: Annotated[bool, Option("--replace", help="Erase the speaker's earlier audio.")] = False,
    force: Annotated[
        bool, Option("--force", help="Take clipped or noisy audio, or what seems to mix people up.")
    ] = False,
    profile: ProfileOption = None,
    encoder: Encoder = None,
    seconds: Annotated[
        float, Option("--seconds", min=1, max=600, metavar="S", help="With --mic, stop after this long.")
    ] = 60,
    device: Device = None,
    channel: Channel = None,
    rate: RawRate = None,
    speakers: Speakers = None,
    connect: Connect = None,
    key: Key = None,
    json: Json = False,
) -> None:
    """Teach Talkwire a voice, from files or the microphone."""
    from talkwire_nodes.speaker.store import Store, enrol
    from talkwire_nodes.speaker.store.sources import audio_files
    from talkwire_tools.recordings import Recordings, by_speaker

    if [bool(files), mic, folder is not None].count(True) != 1 or (name is None) != (folder is not None):
        raise TalkwireError("say `enroll NAME FILE...`, `enroll NAME --mic` or `enroll --from DIR`")
    if connect and (profile or encoder):
        raise TalkwireError("a daemon's profile is changed on its own machine, with `speakers retrain`")
    if folder is not None:
        paths = by_speaker(folder)
    else:
        name = enrol.checked_name(name or "")
        paths = {
            name: [file for path in files or () for file in (audio_files(path) if path.is_dir() else [path])]
        }
    recordings = Recordings(paths, channel, rate, force)

    def refused(error: TalkwireError) -> None:
        note(error)
        recordings.failed = True

    def voices(enrolled: Callable[[], object]) -> "Voices":
        if not mic:
            return recordings
        from talkwire_tools.microphone import record_voice

        enrolled()  # a bad store or address shows before anybody has read aloud for nothing
        return {str(name): [record_voice(device, channel, seconds)]}

    if connect:
        with daemon(connect, key, speakers) as client:
            reports = enroll_remotely(client, voices(client.speakers), replace, force, refused)
    else:
        store = Store(speakers)
        heard = voices(store.speakers)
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


def model_options(encoder: str | None) -> dict[str, Any]:
    """A file is remembered by its absolute path, so that the store works from any folder."""
    if encoder is None:
        return {}
    return {"encoder": str(Path(encoder).absolute()) if Path(encoder).exists() else encoder}


def daemon(url: str, key: Path | None, speakers: Path | None) -> "Client":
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
    return f"{report['name']}: enrolled with {report['speech_s']:.1f} s of speech{advice}"
