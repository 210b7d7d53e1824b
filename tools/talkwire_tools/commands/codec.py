"""`talkwire encode` and `talkwire decode`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from talkwire.errors import TalkwireError
from talkwire_nodes.outputs import named_write_errors, whole_file
from talkwire_tools.commands.options import Channel, Force, RawRate
from talkwire_tools.terminal import check_output, note, progress

if TYPE_CHECKING:
    from talkwire_nodes.codec.twc import Damage

_MOST_SECONDS = 1e9
_LISTED_DAMAGE = 5


def encode(
    source: Annotated[Path, Argument(metavar="IN", help="An audio file, or - for stdin.")],
    output: Annotated[Path, Argument(metavar="OUT.twc", help="The file to write, or - for stdout.")],
    bitrate: Annotated[
        float | None, Option(metavar="KBPS", help="From 12 to 64. Default: 16 at 8 kHz, 32 at 16 kHz.")
    ] = None,
    tune: Annotated[str, Option(metavar="perceived|snr", help="What to maximise.")] = "perceived",
    effort: Annotated[int, Option(metavar="1..3", help="More is slower and a little better.")] = 1,
    mode: Annotated[str, Option(metavar="standard|paper", help="Which codec.")] = "standard",
    bits: Annotated[int, Option(metavar="2..5", help="Paper mode: bits a sample.")] = 4,
    predictor: Annotated[
        str, Option(metavar="NAME", help="Paper mode: rbf1, rbf2, committee or lpc.")
    ] = "committee",
    delta: Annotated[bool, Option("--delta", help="Paper mode: predict from deltas too.")] = False,
    codec_rate: Annotated[
        int | None,
        Option(metavar="HZ", help="Code at 8000 or 16000. Default: 8000 only for input up to that."),
    ] = None,
    channel: Channel = None,
    rate: RawRate = None,
    force: Force = False,
) -> None:
    """Compress speech into a .twc file."""
    from talkwire_nodes.audio.files import AudioFile
    from talkwire_nodes.codec import Encoder
    from talkwire_nodes.codec.twc import TwcWriter

    _check_binary_output(output, force, source)
    settings: dict[str, Any] = {"mode": mode, "tune": tune, "predictor": predictor}
    with AudioFile(source, channel, rate) as audio:
        if codec_rate is None:
            codec_rate = 8000 if audio.rate <= 8000 else 16000
        encoder = Encoder(codec_rate, bitrate, effort=effort, bits=bits, delta=delta, **settings)
        if audio.channels > 1 and channel is None:
            note(f"{audio.name}: mixing {audio.channels} channels down to one")
        if audio.rate != codec_rate:
            note(f"{audio.name}: resampling from {audio.rate} Hz to {codec_rate} Hz")
        with _created(output, keep_part=audio.piped) as file, progress("encoding") as show:
            writer, peak = TwcWriter(file, encoder), 0.0
            try:
                for block in audio.blocks(audio.rate // 10 if audio.piped else 4 * audio.rate, codec_rate):
                    writer.write(block)
                    peak = max(peak, abs(block).max(initial=0))
                    show(writer.samples, (audio.frames or 0) * codec_rate // audio.rate)
            finally:
                writer.close()
    if peak > 1.25:
        note(f"{audio.name}: peaks of {peak:.3g} times full scale were clipped; lower its level")
    seconds = writer.samples / codec_rate
    rate_note = f" ({8 * writer.bytes / 1000 / seconds:.1f} kbit/s with framing)" if seconds else ""
    note(f"coded {seconds:.2f} s in {writer.bytes:,} bytes{rate_note}")


def decode(
    source: Annotated[Path, Argument(metavar="IN.twc", help="A .twc file, or - for stdin.")],
    output: Annotated[Path, Argument(metavar="OUT", help="An audio file such as OUT.wav, or - for stdout.")],
    start: Annotated[float, Option(metavar="SECONDS", help="Begin here.")] = 0,
    seconds: Annotated[
        float | None, Option("--seconds", metavar="SECONDS", help="Decode only so much.")
    ] = None,
    force: Force = False,
) -> None:
    """Turn a .twc file into audio. Of a damaged one it writes all that is intact, and exits with 2."""
    from talkwire_nodes.audio.files import AudioWriter
    from talkwire_nodes.codec.twc import TwcReader

    _check_binary_output(output, force, source)
    if not all(0 <= value < _MOST_SECONDS for value in (start, seconds or 0)):
        raise TalkwireError("--start and --seconds take a number of seconds, from 0 up")
    name = "standard input" if str(source) == "-" else str(source)
    stdin: Any = sys.stdin and sys.stdin.buffer
    with nullcontext(stdin) if str(source) == "-" else source.open("rb") as file:
        try:
            reader = TwcReader(file)
        except TalkwireError as error:
            raise TalkwireError(f"{name}: {error}") from error
        rate, length = reader.coding.rate, reader.length()
        first = done = round(start * rate)
        if length is not None and first > length:
            raise TalkwireError(f"{name} lasts {length / rate:.2f} s; choose an earlier --start")
        with AudioWriter(output, rate, force) as audio, progress("decoding") as show:
            for block in reader.blocks(first, None if seconds is None else first + round(seconds * rate)):
                audio.write(block)
                show(done := done + len(block), length or 0)
    if reader.stray_bytes:
        note(f"{name}: ignored bytes that are no part of the recording")
    if reader.damage:
        spans = [_describe(damage, rate) for damage in reader.damage[:_LISTED_DAMAGE]]
        if unlisted := len(reader.damage) - len(spans):
            spans.append(f"{unlisted} more places")
        raise TalkwireError(
            f"{name} is damaged: {'; '.join(spans)}. All else was decoded; copy it again for the rest"
        )


def _describe(damage: "Damage", rate: int) -> str:
    if damage.end is None:
        return f"it is cut off after {damage.start / rate:.2f} s"
    fate = "replaced with silence" if damage.filled else "left out"
    return f"{damage.start / rate:.2f} s to {damage.end / rate:.2f} s is lost, and {fate}"


def _check_binary_output(output: Path, force: bool, source: Path) -> None:
    check_output(output, force, source)
    if str(output) == "-" and sys.stdout.isatty():
        raise TalkwireError("standard output is a terminal; redirect it, or name a file")


@contextmanager
def _created(output: Path, keep_part: bool) -> Iterator[Any]:
    """Opens the output. A file appears only when complete, unless its input could not be read again."""
    if str(output) == "-":
        with named_write_errors("standard output"):
            yield sys.stdout.buffer
    elif keep_part:
        with named_write_errors(output), output.open("wb") as file:
            yield file
    else:
        with whole_file(output) as file:
            yield file
