"""Debian's arm64 Python and PyPI's aarch64 wheels, unpacked into a folder. This needs no root."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from bench.report import ROOT

_GLIBC_MINORS = range(17, 37)


def _unpack_python(folder: Path) -> None:
    for part in ("lists/partial", "archives/partial", "root"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    (folder / "status").touch()
    options = {
        "APT::Architecture": "arm64",
        "APT::Architectures": "arm64",
        "Dir::State": folder,
        "Dir::State::status": folder / "status",
        "Dir::Cache": folder,
    }
    apt = ["apt-get", "-qq", *(f"--option={key}={value}" for key, value in options.items())]
    subprocess.run([*apt, "update"], check=True)
    wanted = ["python3", "libstdc++6", "zlib1g"]
    subprocess.run([*apt, "install", "--download-only", "--no-install-recommends", *wanted], check=True)
    for package in (folder / "archives").glob("*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, folder / "root"], check=True)


def _install_wheels(folder: Path, requirements: list[str]) -> None:
    version = (folder / "root/usr/bin/python3").resolve().name.removeprefix("python")
    platforms = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in _GLIBC_MINORS)]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--only-binary=:all:", "--no-warn-conflicts"]
    pip += [f"--target={folder / 'wheels'}", f"--python-version={version}"]
    subprocess.run([*pip, *(f"--platform={name}_aarch64" for name in platforms), *requirements], check=True)


def build(folder: Path) -> None:
    """Does nothing if the folder already has the project's dependencies."""
    requirements = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    done = folder / "requirements.txt"
    if not done.exists() or done.read_text().splitlines() != requirements:
        shutil.rmtree(folder / "wheels", ignore_errors=True)
        _unpack_python(folder)
        _install_wheels(folder, requirements)
        done.write_text("\n".join(requirements))


def python(folder: Path, cpu: str) -> list[str]:
    """The command that starts that Python on an emulated `cpu`."""
    return ["qemu-aarch64", "-cpu", cpu, "-L", str(folder / "root"), str(folder / "root/usr/bin/python3")]
