"""What the training recipes share: their arguments, and stages that a later run resumes."""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from train import corpus


def parser(description: str) -> argparse.ArgumentParser:
    found = argparse.ArgumentParser(description=description)
    found.add_argument(
        "clones", type=Path, help="holds a clone OWNER+NAME of each repository of training audio"
    )
    found.add_argument("work", type=Path, help="keeps each stage's result; delete one to make it again")
    return found


def begin(options: argparse.Namespace) -> corpus.Archive:
    """The first stage of every recipe, which gives the decoded audio."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    options.work.mkdir(parents=True, exist_ok=True)
    return corpus.Archive(stage(options.work / "audio.npy", lambda path: corpus.decode(options.clones, path)))


def stage(path: Path, make: Callable[[Path], object]) -> Path:
    """`make` writes `path` as its last act, and is skipped if that exists."""
    if not path.exists():
        print(f"making {path.name}", flush=True)
        make(path)
    return path


def resumable(rounds: range, checkpoint: Path, *parts: Any) -> Iterator[int]:
    """The rounds that are not yet done. The parts' states are restored first, and saved after each round."""
    begin = rounds.start
    if checkpoint.exists():
        begin, states = torch.load(checkpoint)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)
    for number in range(begin, rounds.stop):
        yield number
        torch.save(
            (number + 1, [part.state_dict() for part in parts]), saved := checkpoint.with_suffix(".part")
        )
        saved.replace(checkpoint)
