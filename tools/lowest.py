"""Prints the lowest version that pyproject.toml allows of everything that a user can install."""

import tomllib
from pathlib import Path

# pipecat needs a newer numba than our oldest.
_LEFT_OUT = {"pipecat", "integration", "test", "lint", "peers", "bench"}

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
for group in [project["dependencies"], *(extras[name] for name in extras if name not in _LEFT_OUT)]:
    for requirement in group:
        print(requirement.replace(">=", "=="))
