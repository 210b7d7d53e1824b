"""The packages of the `committee` extra, which are imported only when an encoder is used."""

from importlib import import_module
from typing import Any

from talkwire.errors import TalkwireError

INSTALL = "pip install --upgrade 'talkwire[committee]'"


def require(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise TalkwireError(f"the committee profile needs {module}: {INSTALL}") from None


def brief(error: Exception) -> str:
    """One of those packages' errors, on one line. The hub's hide the reason in their cause."""
    return " ".join(str(error.__cause__ or error).split())[:200]
