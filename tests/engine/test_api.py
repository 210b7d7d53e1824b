"""What `from talkwire import ...` gives."""

import ast
import inspect
import re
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


def test_the_command_prints_its_version(talkwire):
    assert talkwire("--version").stdout == f"talkwire {metadata.version('talkwire')}\n"
