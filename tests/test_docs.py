"""The manual's examples run as written."""

import os
import re
import shlex
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import soundfile
import typer

from daemons import TALKWIRE, talk, until
from reference import PAGE, reference
from talkwire import Graph
from talkwire_nodes.audio.files import read_audio
from talkwire_tools import cli
from voices import ENROLMENT, line

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def pages_with(language):
    return pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, language)], ids=lambda p: p.name)


@pytest.fixture
def folder(tmp_path):
    for name in ("Ada", "Ben"):
        soundfile.write(tmp_path / f"{name.lower()}.flac", read_audio(ENROLMENT[name], 16000), 16000)
    soundfile.write(tmp_path / "talk.flac", talk(), 16000)
    return tmp_path


@pages_with("python")
def test_python_examples_run(page, folder):
    subprocess.run([sys.executable, "-c", "\n".join(blocks(page, "python"))], cwd=folder, check=True)


@pages_with("sh")
def test_commands_and_options_exist(page):
    group = typer.main.get_command(cli._app(["--help"]))
    for text in re.findall(r"\btalkwire ([a-z][^|&#\n]*)", "".join(blocks(page, "sh"))):
        command, words = group, shlex.split(text)
        if words[0] == "talkwire" or "/" in words[0]:
            continue  # the name of a user, before the program's path
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        known = {option for parameter in command.params for option in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= {*known, "--help"}, text


def test_the_example_configs_are_sound():
    found = blocks(ROOT / "docs" / "configs.md", "toml")
    assert [len(Graph(tomllib.loads(text)).nodes) for text in found] == [8, 5]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}


def test_the_node_reference_is_current():
    assert PAGE.read_text() == reference(), "run `make docs`"


def test_a_node_written_from_the_docs_runs_from_a_package_of_its_own(folder):
    page = ROOT / "docs" / "own-node.md"
    (source,), (project, config) = blocks(page, "python"), blocks(page, "toml")
    for name, text in {"loud.py": source, "pyproject.toml": project, "loud.toml": config}.items():
        (folder / name).write_text(text)
    install, replay = (shlex.split(text) for text in blocks(page, "sh")[0].splitlines())
    subprocess.run([sys.executable, "-m", *install, "--quiet", "--target", "site"], cwd=folder, check=True)
    (folder / "loud.py").unlink()
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(folder / "site"), *sys.path])}
    lines = subprocess.check_output([*TALKWIRE, *replay[1:]], cwd=folder, env=env, text=True).splitlines()
    assert len(source.splitlines()) < 30
    assert lines[0].split() == [f"{np.argmax(abs(talk()) > 0.3) / 16000:.2f}", "loud"]


def test_the_ten_minute_path_works_as_written_in_an_empty_environment(pulse, clone, tmp_path):
    install, devices, enroll, run, forget = blocks(ROOT / "docs" / "getting-started.md", "sh")
    env = {key: value for key, value in os.environ.items() if not key.startswith(("PYTHON", "NUMBA"))}
    env |= {"XDG_DATA_HOME": str(tmp_path), "PATH": f"{Path(sys.executable).parent}:{env['PATH']}"}

    def start(script):
        return subprocess.Popen(
            ["bash", "-ec", script], cwd=clone, env=env, stdout=subprocess.PIPE, text=True
        )

    def output(process):
        printed, _ = process.communicate()
        assert process.returncode == 0
        return printed

    env["PATH"] = output(start(f'{install}echo "$PATH"')).splitlines()[-1]
    assert "default" in output(start(devices))
    with start(enroll) as enrolling:
        until(lambda: pulse.users("input"), patience_s=120)
        player = pulse.play("mouth", read_audio(ENROLMENT["Ada"], 16000), 16000)
        assert "Ada: enrolled" in output(enrolling)
        player.terminate()
    with start(f"exec {run}") as running:
        until(lambda: pulse.users("input"), patience_s=120)
        pulse.play("mouth", line("Ada"), 16000).wait()
        running.send_signal(signal.SIGINT)
        assert re.search(r"Ada \(.*\) is talking", output(running))
    assert "Ada" in output(start(forget))
