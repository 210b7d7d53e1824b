"""`talkwire keygen`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from talkwire.errors import TalkwireError
from talkwire_tools.terminal import note, result


def keygen(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="Who the new key is for.")] = None,
    listen: Annotated[bool, Option("--listen", help="It may hear other people's streams.")] = False,
    speakers: Annotated[bool, Option("--speakers", help="It may list and change speakers.")] = False,
    out: Annotated[Path | None, Option("--out", metavar="FILE", help="Default: NAME.key.")] = None,
    allowed: Annotated[
        Path | None, Option("--allowed", metavar="FILE", help="The daemon's list. Default: your own.")
    ] = None,
    key: Annotated[
        Path | None, Option("--key", metavar="FILE", help="The daemon's key. Default: your own.")
    ] = None,
) -> None:
    """On the daemon's machine, make a key for a client and allow it. With no NAME, print your public key."""
    from talkwire.protocol import keys

    own = keys.load_key(key)
    if name is None:
        if listen or speakers or out:
            raise TalkwireError("say who the key is for: `talkwire keygen NAME`")
        result(own.public)
        return
    if not name or not name.isprintable() or (out is None and Path(name).name != name):
        raise TalkwireError(f"'{name}' cannot name a key; use letters and digits")
    out, listed = out or Path(f"{name}.key"), keys.allowed_path(allowed)
    if name in keys.read_allowed(listed):
        raise TalkwireError(
            f"{listed} already has a key for {name}; delete that entry, or choose another name"
        )
    made = keys.KeyPair.generate(daemon=own.public)
    try:
        made.save(out)
    except FileExistsError:
        raise TalkwireError(f"{out} exists; choose another file with --out") from None
    except OSError as error:
        raise TalkwireError(f"{out}: {error.strerror}") from None
    try:
        keys.allow(listed, name, made.public, ["listen"] * listen + ["speakers"] * speakers)
    except OSError:
        out.unlink()
        raise
    note(f"allowed {name} in {listed}; move this file to their machine, where they give it as --key")
    result(str(out))
