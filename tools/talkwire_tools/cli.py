"""The `talkwire` command."""

import gc
import io
import logging
import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Annotated

from talkwire.errors import TalkwireError
from talkwire_tools.signals import hold_hangup, unwind_on_signals
from talkwire_tools.terminal import note, result

if TYPE_CHECKING:
    import typer

# Command -> its module in `commands`, where a function or a Typer group has the same name.
COMMANDS = {
    "demo": "demo",
    "enroll": "enroll",
    "speakers": "speakers",
    "identify": "identify",
    "diarize": "diarize",
    "evaluate": "evaluate",
    "encode": "codec",
    "decode": "codec",
    "replay": "replay",
    "run": "graphs",
    "check": "graphs",
    "devices": "devices",
    "send": "send",
    "listen": "listen",
    "status": "status",
    "monitor": "status",
    "keygen": "keygen",
    "wyoming": "bridges",
    "enroll-satellite": "bridges",
    "audiosocket": "bridges",
    "web": "web",
}


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


def _show_version(asked: bool) -> None:
    if asked:
        from importlib import metadata

        result(f"talkwire {metadata.version('talkwire')}")
        sys.exit()


def _app(arguments: list[str]) -> "typer.Typer":
    import typer  # only now that signals are seen to

    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    version_option = typer.Option("--version", callback=_show_version, help="Print the version, and exit.")

    @app.callback()
    def talkwire(version: Annotated[bool, version_option] = False) -> None:
        """Names who is talking, and carries their voice over a thin link."""

    for name in arguments[:1] if arguments[0] in COMMANDS else COMMANDS:
        command = getattr(import_module(f"talkwire_tools.commands.{COMMANDS[name]}"), name.replace("-", "_"))
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def main() -> None:
    arguments = sys.argv[1:] or ["--help"]
    if arguments[0] == "run":
        hold_hangup()  # it stops a graph but reloads a daemon, and only the config can tell which this is
    unwind_on_signals()
    # The work is in our own kernels; a pool of BLAS threads would only slow the start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(50_000, 20, 20)  # importing numba would otherwise set off many full collections
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the locale cannot spell
    for package in ("talkwire", "talkwire_nodes", "talkwire_tools"):
        logging.getLogger(package).addHandler(_Notes())
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        _app(arguments)(arguments, prog_name="talkwire")
    except TalkwireError as error:
        note(error)
        sys.exit(2)
    except OSError as error:
        note(f"{error.filename}: {error.strerror}" if error.filename else error)
        sys.exit(2)
    finally:
        gc.freeze()  # spares one more on the way out
