"""The training audio that ../shared/training lists, decoded once from a folder of clones."""

import csv
import gzip
import io
import itertools
import multiprocessing
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

import av
import numpy as np
import scipy.io
import scipy.signal
from numpy.typing import NDArray

from bench.report import CORPUS
from talkwire.frames import Floats
from talkwire_nodes.dsp import RATE

LISTS = CORPUS.parent / "training"
Pcm = NDArray[np.int16]
CLIP = np.dtype(
    [("corpus", "U20"), ("speaker", "U40"), ("session", "U20"), ("name", "U60"), ("begin", int), ("end", int)]
)
"""`corpus` is a corpus of speech, or a kind of sound. `begin` and `end` count samples."""
_AACHEN_RATE = 48_000
_FILES_PER_JOB = 200


class Archive:
    """Clips at `RATE`, end to end in one file. Each is scaled to a peak of 1."""

    def __init__(self, path: Path) -> None:
        self.clips: NDArray[np.void] = np.load(path)
        self.pcm: Pcm = np.memmap(path.with_suffix(".pcm"), np.int16, "r").view(np.ndarray)
        self._corpora = {
            str(name): self.clips[self.clips["corpus"] == name] for name in set(self.clips["corpus"])
        }

    @staticmethod
    def write(path: Path, clips: Iterable[tuple[Sequence[str], Floats]]) -> None:
        """From each clip's corpus, speaker, session and name, and its samples. The index is written last."""
        rows = []
        with path.with_suffix(".pcm").open("wb") as file:
            for labels, samples in clips:
                begin = file.tell() // 2
                file.write(np.rint(samples * (32767 / (np.abs(samples).max() + 1e-9))).astype(np.int16))
                rows.append((*labels, begin, begin + len(samples)))
        np.save(path, np.array(rows, CLIP))

    def of(self, corpus: str) -> NDArray[np.void]:
        return self._corpora[corpus]

    def samples(self, clip: np.void) -> Floats:
        return self.pcm[clip["begin"] : clip["end"]] * np.float32(1 / 32768)


def decode(clones: Path, path: Path) -> None:
    """`clones` has a folder `OWNER+NAME` for each repository."""
    listed = [*_listed("speech.tsv.gz"), *_listed("sounds.tsv.gz")]
    jobs = []
    for repository, group in itertools.groupby(sorted(listed, key=_repository), _repository):
        rows, clone = list(group), clone_of(clones, repository)
        jobs += [(clone, rows[i : i + _FILES_PER_JOB]) for i in range(0, len(rows), _FILES_PER_JOB)]
    with multiprocessing.Pool() as pool:
        Archive.write(
            path, itertools.chain(_local(), itertools.chain.from_iterable(pool.imap(_decode, jobs)))
        )


def clone_of(clones: Path, repository: str) -> Path:
    """The git directory at or below the repository's folder."""
    folder = clones / repository.replace("/", "+")
    if not (heads := sorted(folder.glob("**/HEAD"), key=lambda head: len(head.parts))):
        raise SystemExit(f"expected a clone of github.com/{repository} in {folder}")
    return heads[0].parent


def blobs(clone: Path, paths: Iterable[str]) -> list[bytes]:
    """A path that begins with a commit is used as it stands."""
    names = [path if ":" in path else f"HEAD:{path}" for path in paths]
    command = ["git", "--git-dir", str(clone), "cat-file", "--batch"]
    answer = io.BytesIO(subprocess.run(command, input="\n".join(names).encode(), capture_output=True).stdout)
    found = []
    for name in names:
        if b" blob " not in (header := answer.readline()):
            raise SystemExit(f"{clone} lacks {name}")
        found.append(answer.read(int(header.split()[-1]) + 1)[:-1])
    return found


def samples_of(blob: bytes) -> Floats:
    """The first channel, at `RATE`."""
    if blob.startswith(b"MATLAB"):
        response = scipy.io.loadmat(io.BytesIO(blob))["h_air"].ravel()
        return scipy.signal.resample_poly(response, RATE, _AACHEN_RATE).astype(np.float32)
    resampler = av.AudioResampler("fltp", rate=RATE, frame_size=1 << 16)
    with av.open(io.BytesIO(blob), "r") as container:
        frames = itertools.chain(container.decode(audio=0), [None])
        parts = [part.to_ndarray()[0] for frame in frames for part in resampler.resample(frame)]
    return np.concatenate([np.empty(0, np.float32), *parts])


def _repository(row: dict[str, str]) -> str:
    return row["repo"]


def _listed(name: str) -> list[dict[str, str]]:
    with gzip.open(LISTS / name, "rt") as table:
        return list(csv.DictReader(table, delimiter="\t", quoting=csv.QUOTE_NONE))


def _decode(job: tuple[Path, list[dict[str, str]]]) -> list[tuple[Sequence[str], Floats]]:
    clone, rows = job
    clips: list[tuple[Sequence[str], Floats]] = []
    for row, blob in zip(rows, blobs(clone, (row["path"] for row in rows)), strict=True):
        labels = row.get("corpus") or row["kind"], row.get("speaker", ""), row.get("session", "")
        try:
            clips.append(((*labels, "/".join(Path(row["path"]).parts[-2:])[-60:]), samples_of(blob)))
        except av.FFmpegError as error:
            print(f"left out {row['path']}: {error}")
    return [(labels, samples) for labels, samples in clips if len(samples)]


def _local() -> Iterable[tuple[Sequence[str], Floats]]:
    """The training folders of the test corpus. The adults of `background` are LibriSpeech readers."""
    for file in sorted(CORPUS.glob("background/*/*.flac")):
        corpus = "speechocean" if file.parent.name.startswith("child") else "librispeech"
        yield (corpus, file.parent.name, "background", file.name), samples_of(file.read_bytes())
    for file in sorted(CORPUS.glob("noise/train/*.flac")):
        yield ("noise", "", "", f"esc/{file.name}"), np.trim_zeros(samples_of(file.read_bytes()))
