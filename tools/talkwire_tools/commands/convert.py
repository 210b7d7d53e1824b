"""`talkwire convert-resemblyzer`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from talkwire.errors import TalkwireError
from talkwire_tools.commands.options import Force
from talkwire_tools.terminal import check_output, note


def convert_resemblyzer(
    output: Annotated[Path, Argument(metavar="OUT.onnx", help="The encoder file to write.")],
    weights: Annotated[
        Path | None,
        Option(metavar="FILE", help="Resemblyzer's pretrained.pt. Default: that of the installed package."),
    ] = None,
    force: Force = False,
) -> None:
    """Make an encoder for the committee profile from Resemblyzer's weights."""
    from talkwire_tools.resemblyzer import convert, installed_weights

    if str(output) == "-":
        raise TalkwireError("the encoder must be written to a file; give it a name")
    weights = weights or installed_weights()
    check_output(output, force, weights)
    convert(weights, output)
    note(f"wrote {output}; use it with `talkwire speakers retrain --profile committee --encoder {output}`")
