"""The band-limit and MFCCs beside SciPy, librosa and kaldi-native-fbank."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import kaldi_native_fbank as kaldi
import librosa
import numpy as np
import scipy.ndimage
import scipy.signal
import soundfile
from librosa.filters import mel as mel_filters

from bench.report import CORPUS, against, hardware, publish, table
from talkwire.frames import Batch, Floats
from talkwire_nodes.dsp import RATE
from talkwire_nodes.dsp.bandlimit import BandLimit
from talkwire_nodes.dsp.mfcc import Mfcc
from talkwire_nodes.jit.stage import Stage

BLOCK, STREAMS, TARGET = RATE // 50, 1000, 2
Work = Callable[[], object]
METHOD = """## Front end

Seconds of speech per CPU second on one core, through the library, in float32: the best of 7 turns, taken in
rotation with the peers. The band-limit's peer is the fastest of SciPy's `oaconvolve`, `fftconvolve`,
`convolve`, `lfilter` and `convolve1d`; in blocks, of `lfilter` and `convolve` with the history carried
over. MFCCs are 16 from 40 bands at 512/256. librosa is given its mel filters ready made, and
kaldi-native-fbank has no dither and is given its blocks as ready-made lists, which it reads fastest. The
VAD's speed is in [vad.md](vad.md). Run `python -m bench front_end_speed`; measured on {hardware}.
"""


def _row(work: str, size: str, seconds: float, ours: Work, peers: Mapping[str, Work]) -> list[str]:
    rivals = {"ours": ours, **peers}
    calls, speeds = max(1, round(20 / seconds)), dict.fromkeys(rivals, 0.0)
    for _ in range(7):
        for name, run in rivals.items():
            began = time.process_time()
            for _ in range(calls):
                run()
            speeds[name] = max(speeds[name], calls * seconds / (time.process_time() - began))
    peer = max(peers, key=speeds.__getitem__)
    ratio = against(speeds["ours"] / speeds[peer], TARGET, "x")
    return [work, size, f"{speeds['ours']:,.0f}", peer, f"{speeds[peer]:,.0f}", ratio]


def _whole_files(speech: Floats, size: str) -> Iterator[list[str]]:
    band_limit, mfcc, seconds = BandLimit(), Mfcc(), len(speech) / RATE
    taps, mel = band_limit.taps, mel_filters(sr=RATE, n_fft=512, n_mels=40)
    filters = {
        "oaconvolve": lambda: scipy.signal.oaconvolve(speech, taps, "same"),
        "fftconvolve": lambda: scipy.signal.fftconvolve(speech, taps, "same"),
        "convolve": lambda: scipy.signal.convolve(speech, taps, "same", "direct"),
        "lfilter": lambda: scipy.signal.lfilter(taps, np.float32(1), speech),
        "convolve1d": lambda: scipy.ndimage.convolve1d(speech, taps, mode="constant"),
    }

    def with_librosa() -> Floats:
        power = np.abs(librosa.stft(speech, n_fft=512, hop_length=256, center=False)) ** 2
        return librosa.feature.mfcc(S=librosa.power_to_db(mel @ power, top_db=None), n_mfcc=17)[1:]

    yield _row("band-limit", size, seconds, lambda: band_limit(speech), filters)
    yield _row("MFCC", size, seconds, lambda: mfcc(speech), {"librosa": with_librosa})


def _stream(stage: Stage, blocks: Sequence[Floats]) -> None:
    for block in blocks:
        stage.process(block)


def _many_streams(stage: Stage, speech: Floats) -> Work:
    """One block of each of `STREAMS` streams, as the daemon passes them, for every `STREAMS` blocks."""
    for stream in range(STREAMS):
        stage.reset(stream)
    streams, bounds = np.arange(STREAMS), np.arange(STREAMS + 1) * BLOCK
    if stage.frame_shape:
        speech = np.stack((speech, np.full_like(speech, 2)), axis=1)
    batches = [Batch(streams, streams * 0, bounds, x) for x in np.split(speech, len(speech) // bounds[-1])]
    return lambda: [len(stage.step(batch).data) for batch in batches]


def _kaldi_stream(blocks: Sequence[list[float]]) -> None:
    options = kaldi.MfccOptions()
    options.num_ceps, options.mel_opts.num_bins, options.use_energy = 16, 40, False
    framing = options.frame_opts
    framing.frame_length_ms, framing.frame_shift_ms, framing.dither = 32, 16, 0
    framing.preemph_coeff, framing.remove_dc_offset = 0, False
    online, read = kaldi.OnlineMfcc(options), 0
    for block in blocks:
        online.accept_waveform(RATE, block)
        ready = online.num_frames_ready
        for frame in range(read, ready):
            online.get_frame(frame)
        read = ready


def _live_blocks(speech: Floats) -> Iterator[list[str]]:
    band_limit, mfcc, seconds = BandLimit(), Mfcc(), len(speech) / RATE
    taps, blocks = band_limit.taps, list(speech.reshape(-1, BLOCK))
    lists = [block.tolist() for block in blocks]

    def with_lfilter() -> None:
        state = np.zeros(len(taps) - 1, np.float32)
        for block in blocks:
            _, state = scipy.signal.lfilter(taps, np.float32(1), block, zi=state)

    def with_convolve() -> None:
        recent: Any = np.zeros(len(taps) - 1, np.float32)
        for block in blocks:
            recent = np.concatenate((recent[1 - len(taps) :], block))
            scipy.signal.convolve(recent, taps, "valid", "direct")

    filters = {"lfilter": with_lfilter, "convolve": with_convolve}
    cepstra = {"kaldi-native-fbank": lambda: _kaldi_stream(lists)}
    for work, stage, peers in ("band-limit", band_limit, filters), ("MFCC", mfcc, cepstra):
        yield _row(work, "20 ms blocks, one stream", seconds, partial(_stream, stage, blocks), peers)
        yield _row(work, f"20 ms blocks, {STREAMS:,} streams", seconds, _many_streams(stage, speech), peers)


def main() -> None:
    files = sorted((CORPUS / "codec" / "16k").glob("*.flac"))
    speech = np.resize(
        np.concatenate([soundfile.read(file, dtype="float32")[0] for file in files]), 300 * RATE
    )
    rows = [
        *_whole_files(speech[:RATE], "1 s at once"),
        *_whole_files(speech, "5 min at once"),
        *_live_blocks(speech[: 80 * RATE]),
    ]
    header = ("work", "input", "Talkwire", "fastest peer", "its speed", "ratio")
    rows.sort(key=lambda row: row[0].lower())
    publish(
        "performance.md", "front_end_speed", f"{METHOD.format(hardware=hardware())}\n{table(header, rows)}"
    )


if __name__ == "__main__":
    main()
