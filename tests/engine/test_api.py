"""What `from talkwire import ...` gives."""

import ast
import inspect
import re
import subprocess
import sys
from importlib import import_module, metadata
from pathlib import Path

import pytest

import talkwire as api
from talkwire.client.asynchronous import AsyncClient, AsyncListener, AsyncSender
from talkwire.client.blocking import Client, Listener, Sender

TWINS = [(Client, AsyncClient), (Sender, AsyncSender), (Listener, AsyncListener)]
NEVER_WAIT = {"take_recovery_request"}


def public(cls):
    return {name: member for name, member in inspect.getmembers(cls) if not name.startswith("_")}


def test_the_stub_names_just_what_is_exported():
    imports = ast.parse(Path(api.__file__).with_suffix(".pyi").read_text()).body
    stubbed = {
        alias.asname: getattr(import_module(line.module), alias.name)
        for line in imports
        for alias in line.names
    }
    assert stubbed == {name: getattr(api, name) for name in api.__all__}
    assert set(stubbed) <= set(dir(api))


@pytest.mark.parametrize(("blocking", "asynchronous"), TWINS)
def test_the_async_client_has_the_methods_of_the_blocking_one(blocking, asynchronous):
    assert public(blocking).keys() == public(asynchronous).keys()
    assert inspect.signature(blocking) == inspect.signature(asynchronous)
    for special in ("enter", "exit", "iter"):
        assert hasattr(blocking, f"__{special}__") == hasattr(asynchronous, f"__a{special}__")
    for name, method in public(blocking).items():
        if inspect.isfunction(method):
            twin = getattr(asynchronous, name)
            assert inspect.signature(method).parameters == inspect.signature(twin).parameters, name
            awaited = inspect.iscoroutinefunction(twin) or inspect.isasyncgenfunction(twin)
            assert awaited == (name not in NEVER_WAIT), name


@pytest.mark.parametrize("cls", [api.Graph, api.Run, *(cls for twins in TWINS for cls in twins)])
def test_methods_describe_their_parameters(cls):
    for name, method in public(cls).items():
        if inspect.isroutine(method):
            parameters = inspect.signature(method).parameters.keys() - {"self"}
            assert parameters <= set(re.findall(r"\w+", method.__doc__ or "")), name


@pytest.mark.parametrize(
    "name", ["Identifier", "identify", "voiceprint", "recording", "read_audio", "Encoder", "Decoder"]
)
def test_functions_describe_their_parameters(name):
    described = re.findall(r"^ +(\w+):", getattr(api, name).__doc__, re.MULTILINE)
    assert inspect.signature(getattr(api, name)).parameters.keys() <= set(described)


def test_mypy_checks_a_users_program_against_the_exported_types(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "program.py").write_text(
        "from talkwire import Identifier, Store, identify\n"
        "events = Identifier(Store('home.db'), rate=48_000).process(b'')\n"
        "name: str | None = identify(Store(), 'ada.m4a').speaker\n"
        "Identifier(Store(), rate='fast')\n"
        "identify(Store(), 'ada.m4a').confidence.upper()\n"
    )
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "program.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert re.findall(r"^program.py:(\d+): error", done.stdout, re.MULTILINE) == ["4", "5"], done.stdout


def test_the_command_prints_its_version(talkwire):
    assert talkwire("--version").stdout == f"talkwire {metadata.version('talkwire')}\n"
