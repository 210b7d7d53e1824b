"""Results go to stdout, everything else to stderr, and users' text stays text."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from talkwire.errors import TalkwireError
from talkwire.text import printable


def result(line: str) -> None:
    print(printable(line), flush=True)


def result_json(value: object) -> None:
    print(json.dumps(value), flush=True)


def note(line: object) -> None:
    print(f"talkwire: {printable(line)}", file=sys.stderr, flush=True)


@contextmanager
def progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function that takes the steps done and the steps in all. Draws only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task(escape(printable(label)), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def check_output(output: Path, force: bool, *inputs: Path) -> None:
    """Refuse to write over an input, or over any other file without --force."""
    if str(output) == "-":
        return
    if not output.parent.is_dir():
        raise TalkwireError(f"{output}: the folder {output.parent} does not exist")
    if not output.exists():
        return
    if any(path.exists() and output.samefile(path) for path in inputs):
        raise TalkwireError(f"{output} is also an input; choose another name for the output")
    if not force:
        raise TalkwireError(f"{output} exists; choose another name, or add --force to replace it")
