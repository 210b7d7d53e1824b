"""`talkwire speakers`."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from talkwire.errors import TalkwireError
from talkwire_tools.commands.enroll import Encoder, ProfileOption, daemon, model_options
from talkwire_tools.commands.options import Connect, Force, Json, Key, Speakers
from talkwire_tools.terminal import check_output, note, progress, result, result_json

speakers = Typer(help="See and change who is enrolled, their clips and the threshold.", no_args_is_help=True)
Names = Annotated[list[str] | None, Argument(metavar="[NAME...]", help="Default: everybody.")]
DespiteLikeness = Annotated[bool, Option("--force", help="Go ahead although it seems to mix people up.")]


@contextmanager
def _roster(store: Path | None, connect: str | None, key: Path | None) -> Iterator[Any]:
    """A daemon's client or a store. They have the same methods for all but enrolment and training."""
    if connect:
        with daemon(connect, key, store) as client:
            yield client
    else:
        from talkwire_nodes.speaker.store import Store

        yield Store(store)


@speakers.command("list")
def list_(store: Speakers = None, connect: Connect = None, key: Key = None, json: Json = False) -> None:
    """Show who is enrolled, and with how much speech."""
    with _roster(store, connect, key) as roster:
        entries = sorted(roster.speakers(), key=lambda entry: entry["name"].casefold())
        if not connect:
            note(f"{len(entries)} enrolled in {roster.path}, for the {roster.profile} profile")
    width = max((len(entry["name"]) for entry in entries), default=0)
    for entry in entries:
        if json:
            result_json(entry)
        else:
            result(
                f"{entry['name']:{width}}  {entry['speech_s']:6.1f} s of speech in {entry['audio_s']:.1f} s"
            )


@speakers.command()
def clips(
    name: str, store: Speakers = None, connect: Connect = None, key: Key = None, json: Json = False
) -> None:
    """Show a speaker's clips: when each was enrolled, from where, and how well it fits the rest."""
    with _roster(store, connect, key) as roster:
        found = roster.clips(name)
    if not json:
        result(f"{'clip':>5}  {'date':16}  {'speech':>8}  {'fit':>4}  source")
    for clip in found:
        if json:
            result_json(clip)
        else:
            date = f"{datetime.fromisoformat(clip['date']).astimezone():%F %R}" if clip["date"] else "-"
            fit = "-" if clip["fit"] is None else f"{clip['fit']:.2f}"
            result(f"{clip['id']:5}  {date:16}  {clip['speech_s']:6.1f} s  {fit:>4}  {clip['source'] or '-'}")


@speakers.command()
def remove(
    names: Annotated[list[str], Argument(metavar="NAME...")],
    clip: Annotated[
        list[int] | None, Option("--clip", min=1, metavar="ID", help="Erase only this clip; see `clips`.")
    ] = None,
    store: Speakers = None,
    connect: Connect = None,
    key: Key = None,
) -> None:
    """Erase speakers: their names, their audio and what was learnt from it."""
    if clip and len(names) > 1:
        raise TalkwireError("a clip is one speaker's; say `speakers remove NAME --clip ID`")
    with _roster(store, connect, key) as roster:
        if clip:
            for number in clip:
                before = len(roster.speakers())
                roster.remove_clip(names[0], number)
                gone = ", and the speaker, who had no other" if len(roster.speakers()) < before else ""
                result(f"removed clip {number} of {names[0]}{gone}")
        else:
            for group in [[name] for name in names] if connect else [names]:
                roster.remove(*group)
                result(f"removed {', '.join(group)}")


@speakers.command()
def merge(
    name: Annotated[str, Argument(metavar="FROM", help="This name is erased.")],
    into: Annotated[str, Argument(metavar="INTO", help="This speaker gets the clips.")],
    force: DespiteLikeness = False,
    store: Speakers = None,
    connect: Connect = None,
    key: Key = None,
) -> None:
    """Join two names that are one person."""
    with _roster(store, connect, key) as roster:
        roster.merge(name, into, force)
    result(f"merged {name} into {into}")


@speakers.command()
def threshold(
    value: Annotated[
        str | None, Argument(metavar="[P|default]", help="From 0 to 1. Higher names fewer strangers.")
    ] = None,
    store: Speakers = None,
    connect: Connect = None,
    key: Key = None,
    json: Json = False,
) -> None:
    """Show or save the confidence from which a speaker is named. All who use the store follow it."""
    try:
        wanted = None if value in (None, "default") else float(str(value))
    except ValueError:
        raise TalkwireError(
            f"expected a threshold from 0 to 1, such as 0.9, or `default`, found {value!r}"
        ) from None
    with _roster(store, connect, key) as roster:
        if value is not None:
            roster.set_threshold(wanted)
        elif not connect and store and not store.exists():
            roster.require_speakers()
        found = roster.threshold()
        for node in roster.status()["nodes"].values() if connect else ():
            if node.get("threshold_is_fixed"):
                note(f"this daemon was started with a threshold of {node['threshold']:g}, which overrides it")
    if json:
        result_json(found)
    elif found["saved"] is None:
        result(f"threshold {found['threshold']:g}, the default")
    else:
        result(f"threshold {found['threshold']:g}, saved in the store; the default is {found['default']:g}")


@speakers.command()
def rename(
    old: str,
    new: str,
    force: DespiteLikeness = False,
    store: Speakers = None,
    connect: Connect = None,
    key: Key = None,
) -> None:
    """Give a speaker another name."""
    if force and connect:
        raise TalkwireError("a daemon's speaker is renamed with --force on its own machine, with --speakers")
    with _roster(store, connect, key) as roster:
        roster.rename(old, new, **({"force": True} if force else {}))
    result(f"renamed {old} to {new}")


@speakers.command()
def retrain(profile: ProfileOption = None, encoder: Encoder = None, store: Speakers = None) -> None:
    """Train everybody again from their stored audio, for the same profile or another."""
    from talkwire_nodes.speaker.store import Store

    roster = Store(store)
    with progress("training") as advance:
        roster.retrain(profile, advance, **model_options(encoder))
    if count := len(roster.speakers()):
        result(f"retrained {count} for the {roster.profile} profile")
    else:
        result(f"nobody is enrolled in {roster.path}, which now has the {roster.profile} profile")
    if (profile or encoder) and (saved := roster.threshold()["saved"]) is not None:
        note(f"the saved threshold of {saved:g} still applies; check it with `talkwire evaluate`")


@speakers.command()
def export(
    file: Annotated[Path, Argument(metavar="FILE", help="It will be a speaker store itself.")],
    names: Names = None,
    store: Speakers = None,
    force: Force = False,
) -> None:
    """Copy speakers, with their audio, to a file that only you can read."""
    from tempfile import TemporaryDirectory

    from talkwire_nodes.speaker.store import Store

    source = Store(store)
    if str(file) == "-" or file.is_dir():
        raise TalkwireError("an export is a database, so it needs the name of a file")
    check_output(file, force, source.path)
    with TemporaryDirectory(dir=file.parent, prefix=".talkwire-") as folder, progress("exporting") as advance:
        copy = Store(Path(folder) / "export")
        copied = copy.copy_from(source, names or (), progress=advance)
        copy.path.replace(file)
    result(f"exported {len(copied)} to {file}")


@speakers.command("import")
def import_(
    file: Annotated[Path, Argument(metavar="FILE", help="An export, or any speaker store.", exists=True)],
    names: Names = None,
    replace: Annotated[bool, Option("--replace", help="Erase all that is not in the file.")] = False,
    force: DespiteLikeness = False,
    store: Speakers = None,
    connect: Connect = None,
    key: Key = None,
) -> None:
    """Add the speakers in a file. Audio under a name that is already enrolled is added to that speaker."""
    from talkwire_nodes.speaker.store import Store

    source = Store(file)
    if connect:
        with daemon(connect, key, store) as client:
            enrolled, copied = {entry["name"] for entry in client.speakers()}, []
            force = force or replace or not enrolled  # nobody is left to be mixed up with
            for name, clips in source.sourced_voices(names or ()):
                copied.append(client.enroll(name, clips, replace=replace, force=force)["name"])
            for name in enrolled - set(copied) if replace else ():
                client.remove(name)
            if replace or (not enrolled and client.threshold()["saved"] is None):
                client.set_threshold(source.threshold()["saved"])
    else:
        with progress("importing") as advance:
            copied = Store(store).copy_from(source, names or (), replace, advance, force)
    result(f"imported {len(copied)} from {file}")
