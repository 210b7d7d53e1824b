"""Addresses and secrets. No message here repeats either, since an address may hold a secret too."""

import os
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import SplitResult, urlsplit

from talkwire.errors import TalkwireError

_MAX_CHARACTERS = 8192


def checked_url(url: str, schemes: Sequence[str], setting: str) -> SplitResult:
    try:
        parts = urlsplit(url.strip())
        if parts.username is not None:
            raise TalkwireError(f"{setting} must hold no user or password; those are given separately")
        if parts.scheme in schemes and parts.port != 0 and (parts.hostname or "").encode("idna"):
            return parts
    except ValueError:
        pass
    raise TalkwireError(f"{setting} takes {' or '.join(f'{scheme}://HOST:PORT' for scheme in schemes)}")


def read_secret(file: str | Path | None, variable: str | None = None) -> str | None:
    """The one line in `file`, or else in the environment `variable`. None if neither is given."""
    if file is None:
        text = os.environ.get(variable, "") if variable else ""
        if not text:
            return None
    else:
        try:
            with Path(file).expanduser().open(encoding="utf-8-sig") as lines:
                text = lines.read(_MAX_CHARACTERS + 1)
        except UnicodeDecodeError:
            raise TalkwireError(f"{file} is not UTF-8 text; save it as UTF-8") from None
        except OSError as error:  # a secret may have been typed in place of the path
            raise TalkwireError(
                f"the file of the token or password cannot be read: {error.strerror}"
            ) from None
    if not (secret := text.strip()) or not secret.isprintable() or len(text) > _MAX_CHARACTERS:
        raise TalkwireError(f"{file or variable} must hold the token or password alone, on one line")
    return secret
