"""`python -m arm FOLDER [CHECK...]` runs the named checks, or all, with an ARM system kept in FOLDER."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from arm import probe, system
from bench.report import ROOT
from talkwire import Store
from talkwire_tools import demo_audio

_FEATURES = {"cortex-a72": "+neon", "cortex-a76": "+neon,+dotprod"}
_INTEGER_PRODUCTS = {"cortex-a72": "smull", "cortex-a76": "sdot"}
"""What the dense layer's 8-bit form must use. Its form for floats would otherwise hide a scalar one."""
_CHECKS = {
    "codec": ("codec", "cortex-a72"),
    "pi4": ("speaker", "cortex-a72"),
    "pi5": ("speaker", "cortex-a76"),
}
_CONFIDENCE_TOLERANCE = 0.01


def _emulated(folder: Path, part: str, cpu: str, store: Path) -> dict[str, Any]:
    """With an empty cache, since numba cannot show the code of a kernel that it has loaded."""
    paths = [ROOT / "engine", ROOT / "nodes", ROOT / "tools", folder / "wheels"]
    with tempfile.TemporaryDirectory() as cache:
        env = {
            "PATH": os.environ["PATH"],
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
            "NUMBA_CACHE_DIR": cache,
            "NUMBA_CPU_NAME": cpu,  # qemu shows LLVM the host's /proc/cpuinfo
            "NUMBA_CPU_FEATURES": _FEATURES[cpu],
        }
        command = [*system.python(folder, cpu), "-m", "arm.probe", part, str(store)]
        return json.loads(subprocess.check_output(command, env=env))


def _speaker_findings(there: dict[str, Any], store: Path) -> dict[str, bool]:
    pairs = list(zip(probe.speaker(str(store))["verdicts"], there["verdicts"], strict=True))
    same = sum(all(a[key] == b[key] for key in ("speaker", "best")) for a, b in pairs)
    named = sum(b["speaker"] is not None for _, b in pairs)
    error = max(abs(a["confidence"] - b["confidence"]) for a, b in pairs)
    return {
        f"{same} of {len(pairs)} verdicts are the same, and {named} give a name": same
        == len(pairs)
        > named
        > 0,
        f"confidences differ by at most {error:.1g}": error <= _CONFIDENCE_TOLERANCE,
    }


def _codec_findings(there: dict[str, Any]) -> dict[str, bool]:
    frozen = json.loads((probe.VECTORS / "sha256.json").read_text())
    same = sum(there["vectors"][name] == digest for name, digest in frozen.items())
    alike = probe.decoded_digest(there["packets"]) == there["decoded"]
    return {
        f"{same} of {len(frozen)} vectors decode bit for bit": same == len(frozen),
        f"{len(there['packets'])} packets that were encoded there decode alike on both": alike,
    }


def _neon_findings(there: dict[str, Any], cpu: str) -> dict[str, bool]:
    findings = {}
    for kernel, found in there["neon"].items():
        counts = ", ".join(f"{count} {name}" for name, count in Counter(found).most_common())
        needed = _INTEGER_PRODUCTS[cpu] if kernel == "jit.dense:dense" else ""
        findings[f"{kernel} has NEON products: {counts}"] = any(needed in name for name in found)
    return findings


def main(folder: Path, names: list[str]) -> int:
    if unknown := set(names) - set(_CHECKS):
        raise SystemExit(f"no check {min(unknown)!r}; choose from {', '.join(_CHECKS)}")
    if not all(map(shutil.which, ("qemu-aarch64", "apt-get"))):
        raise SystemExit("this needs Debian, with its package qemu-user")
    system.build(folder)
    failures = 0
    with tempfile.TemporaryDirectory() as scratch:
        store = Path(scratch, "speakers.db")
        Store(store).enroll({name: list((demo_audio.ENROL / name).iterdir()) for name in ("Ada", "Ben")})
        for name in names or _CHECKS:
            part, cpu = _CHECKS[name]
            there = _emulated(folder, part, cpu, store)
            findings = _codec_findings(there) if part == "codec" else _speaker_findings(there, store)
            for finding, good in (findings | _neon_findings(there, cpu)).items():
                print(f"{'ok' if good else 'FAILED'}: {there['machine']} {cpu}: {finding}", flush=True)
                failures += not good
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), sys.argv[2:]))
