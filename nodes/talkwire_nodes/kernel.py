"""The one way in which Talkwire compiles a function."""

import functools
import logging
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])
_PACKAGE = Path(__file__).parent
_IMPORT = re.compile(rb"^from talkwire_nodes([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def kernel(**options: Any) -> Callable[[Function], Function]:
    """`numba.njit` without the GIL or division checks, and with a cache that is never stale."""

    def compile_lazily(function: Function) -> Function:
        # numba's cache watches only the function's own file, but is filed under its qualified name.
        function.__qualname__ += f"_{_imports_checksum(Path(function.__code__.co_filename)):08x}"
        jit = functools.partial(numba.njit, **{"nogil": True, "error_model": "numpy", **options})
        try:
            return jit(cache=True)(function)
        except RuntimeError:  # no folder that numba can write to
            return jit()(function)

    return compile_lazily


@functools.cache
def _imports(file: Path) -> list[Path]:
    modules = []
    for package, names in _IMPORT.findall(file.read_bytes()):
        base = _PACKAGE.joinpath(*package.decode().split("."))
        modules += [base, *(base / name for name in re.findall(r"\w+", names.decode()))]
    return [path for module in modules if (path := module.with_suffix(".py")).is_file()]


@functools.cache
def _imports_checksum(file: Path) -> int:
    """Changes with any file of this package that `file` imports, directly or not."""
    found = [file]
    for importer in found:
        found += [path for path in _imports(importer) if path not in found]
    return zlib.crc32(b"".join(path.read_bytes() for path in found[1:]))


class _FirstRunNotice(event.Listener):
    said = False

    def on_start(self, _: event.Event) -> None:
        if not self.said:
            self.said = True
            logging.getLogger(__name__).info("compiling for this CPU; later runs start from the cache")

    def on_end(self, _: event.Event) -> None:
        pass


event.register("numba:compile", _FirstRunNotice())
