"""Timing, tables, and their place in the docs."""

import os
import platform
import re
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CORPUS = ROOT.parent / "shared" / "corpus"
DOCS = ROOT / "docs"
PLOTS = DOCS / "plots"
_TARGET = re.compile(r" \((meets|MISSES) [^)]*\)")


def cpu_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The least CPU time that `work` takes, over all threads, after one call to warm up."""
    work()
    times = []
    for _ in range(repeats):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times)


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def against(
    value: float, target: float | None, unit: str = "", digits: int = 1, at_most: bool = False
) -> str:
    """A figure and, for the terminal alone, its target and whether it is met."""
    figure = f"{value:,.{digits}f}{unit}"
    if target is None:
        return figure
    met = value <= target if at_most else value >= target
    return f"{figure} ({'meets' if met else 'MISSES'} {target:,g}{unit})"


def print_target(
    work: str, value: float, target: float, unit: str = "", digits: int = 1, at_most: bool = False
) -> None:
    """A line for the terminal alone, for a figure that no table holds in the form of its target."""
    print(f"target: {work}: {against(value, target, unit, digits, at_most)}", flush=True)


def folder_from(variable: str) -> Path:
    """For data that is too large to lie beside the checkout."""
    if variable not in os.environ:
        raise SystemExit(f"this benchmark needs {variable}; see docs/method.md")
    return Path(os.environ[variable])


def hardware() -> str:
    """With the instructions that decide the network's speed, which a virtual CPU's name does not tell."""
    from talkwire_nodes.jit.fixed_point import INSTRUCTIONS_IN_USE  # keeps numba out of the load generator

    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    cpu = model[1] if model else platform.processor()
    feature = INSTRUCTIONS_IN_USE[0].removeprefix("+").upper() or "no dot products"
    return f"{cpu} ({platform.machine()}, {feature}), Python {platform.python_version()}"


def publish(page: str, section: str, markdown: str) -> None:
    """Print `markdown`, and put it, less the targets, between the section's marks in docs/`page`."""
    print(f"\n## {section}\n\n{markdown}", flush=True)
    path, begin, end = DOCS / page, f"<!-- {section} -->", f"<!-- /{section} -->"
    before, found, rest = path.read_text().partition(begin)
    if not found or end not in rest:
        raise SystemExit(f"{path} has no place marked {begin} ... {end}")
    path.write_text(f"{before}{begin}\n{_TARGET.sub('', markdown)}\n{end}{rest.partition(end)[2]}")
