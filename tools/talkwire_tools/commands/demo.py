"""`talkwire demo`."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from talkwire_tools.commands.enroll import ProfileOption
from talkwire_tools.terminal import note, progress, result

if TYPE_CHECKING:
    from talkwire.graph import Graph

_COLUMNS = 66


def demo(profile: ProfileOption = None) -> None:
    """Enrol three synthetic voices, then name and code them as they talk. Your speakers are not touched."""
    from tempfile import TemporaryDirectory

    from talkwire.graph import Graph
    from talkwire_nodes.speaker.store import Store
    from talkwire_tools import demo_audio
    from talkwire_tools.recordings import Recordings, by_speaker

    with TemporaryDirectory(prefix="talkwire-demo-") as folder:
        store, voices = Store(Path(folder) / "speakers.db"), Recordings(by_speaker(demo_audio.ENROL))
        with _compiling_ahead(), progress("enrolling") as advance:
            enrolled = store.enroll(voices, profile, progress=advance)
        note("replaying their conversation through the graph")
        graph = Graph.load(
            demo_audio.GRAPH,
            path=str(demo_audio.CONVERSATION),
            speakers=str(store.path),
            profile=store.profile,
        )
        _replay(graph)  # loads the kernels, which the speed below should not count
        events, coded_bytes, cpu_s = _replay(graph)
    turns, seconds = [event for event in events if event.get("final")], events[-1]["time"]
    script = demo_audio.turns()
    result(
        "Enrolled (synthetic speech): " + ", ".join(f"{e['name']} {e['speech_s']:.0f} s" for e in enrolled)
    )
    result("")
    for name in [entry["name"] for entry in enrolled]:
        result(f"{name:>7}  {_bar([turn for turn in turns if turn['speaker'] == name], seconds)}")
    result(f"{'':9}{'0 s':{_COLUMNS - 6}}{seconds:4.0f} s")
    result("")
    result("    seconds  named    confidence  script")
    for turn in turns:
        line = max(script, key=lambda line: min(line["end"], turn["end"]) - max(line["start"], turn["start"]))
        when, said = f"{turn['start']:.1f}-{turn['end']:.1f}", f"{line['speaker']}: {line['text']}"
        said = said if len(said) <= 44 else f"{said[:41]}..."
        result(f"{when:>11}  {turn['speaker'] or 'unknown':9}{turn['confidence']:10.2f}  {said}")
    result("")
    result(f"Bit rate: {8 * coded_bytes / seconds / 1000:.1f} kbit/s at 8 kHz, where 16-bit PCM takes 128")
    result(f"Speed: {seconds / cpu_s:.0f}x real time on one core, to read, identify, encode and decode")
    result("Your turn: `talkwire enroll NAME --mic`, then `talkwire run identify`")


@contextmanager
def _compiling_ahead() -> Iterator[None]:
    """Has another core fill the cache with the half of the kernels that enrolment does not use.

    If that fails, the graph compiles them.
    """
    command = [sys.executable, "-P", "-c", f"from {__name__} import _compile; _compile()"]
    quiet: Any = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(command, **quiet) as compiler:
        try:
            yield
            compiler.wait()
        finally:
            compiler.kill()


def _compile() -> None:
    from talkwire_nodes.codec import Decoder, Encoder
    from talkwire_nodes.dsp.resample import Resampler
    from talkwire_nodes.speaker.identify import nobody
    from talkwire_nodes.speaker.tracker import Tracker

    Decoder(8000).process(Encoder(8000).flush())
    Resampler(16_000, 8000).flush()
    Tracker(nobody()).finish()


def _replay(graph: "Graph") -> tuple[list[dict[str, Any]], int, float]:
    """The events, the bytes of all packets, and the CPU seconds."""
    from talkwire.runtime.run import Run

    events, coded_bytes = [], 0
    with Run(graph) as run:
        run.prepare()
        began = time.process_time()
        for _, port, block in run.outputs():
            if port == "events":
                events += block.data
            elif port == "packets":
                coded_bytes += sum(map(len, block.data))
        return events, coded_bytes, time.process_time() - began


def _bar(turns: list[dict[str, Any]], seconds: float) -> str:
    moments = ((column + 0.5) * seconds / _COLUMNS for column in range(_COLUMNS))
    return "".join("#" if any(t["start"] <= moment < t["end"] for t in turns) else "." for moment in moments)
