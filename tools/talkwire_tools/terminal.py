"""Results go to stdout, everything else to stderr, and users' text stays text."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from talkwire.errors import TalkwireError
from talkwire.text import printable
from talkwire_nodes.outputs import identity, refuse_input, refuse_store


def result(line: str) -> None:
    _write_line(sys.stdout, printable(line))


def result_json(value: object) -> None:
    _write_line(sys.stdout, json.dumps(value))


def note(line: object) -> None:
    with suppress(OSError):  # a terminal that has closed is no reason to stop
        _write_line(sys.stderr, f"talkwire: {printable(line)}")


def _write_line(file: TextIO, line: str) -> None:
    """In one write, so that no other thread's line gets inside it."""
    print(f"{line}\n", end="", file=file, flush=True)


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
    check_outputs([output], force, inputs)


def check_outputs(outputs: Iterable[Path], force: bool, inputs: Iterable[Path]) -> None:
    """Refuse to write over an input or a speaker store, or over any other file without --force."""
    read = {identity(path) for path in inputs}
    for output in outputs:
        if str(output) == "-":
            continue
        if not output.parent.is_dir():
            raise TalkwireError(f"{output}: the folder {output.parent} does not exist")
        if not output.exists():
            continue
        if output.is_dir():
            raise TalkwireError(f"{output} is a folder; name a file for the output")
        refuse_input(output, read)
        refuse_store(output)
        if not force:
            raise TalkwireError(f"{output} exists; choose another name, or add --force to replace it")
