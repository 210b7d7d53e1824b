"""The one way in which Talkwire compiles a function."""

import contextlib
import functools
import gc
import logging
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.codegen import get_host_cpu_features
from numba.core.runtime import rtsys

from talkwire_nodes.jit.link_only import LinkOnlyCompiler

Function = TypeVar("Function", bound=Callable[..., Any])
CPU_FEATURES: str = (
    get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
)
"""Of the CPU that kernels are compiled for, as LLVM lists them."""
_DEFAULTS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(rb"^from talkwire_nodes([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def kernel(**options: Any) -> Callable[[Function], Function]:
    """`numba.njit` without the GIL or division checks, and with a cache that is never stale.

    Give `no_cpython_wrapper=True` to a kernel that only other kernels call, and it compiles much sooner.
    """
    if options.get("no_cpython_wrapper"):
        return numba.njit(**_DEFAULTS | options, pipeline_class=LinkOnlyCompiler)

    def compile_lazily(function: Function) -> Function:
        # numba's cache watches only the function's own file, but is filed under its qualified name.
        function.__qualname__ += f"_{_imports_checksum(Path(function.__code__.co_filename)):08x}"
        compiled = numba.njit(**_DEFAULTS | options)(function)
        if compiled is not function:  # as it is under NUMBA_DISABLE_JIT
            try:
                compiled._cache = _Cache(function)
            except RuntimeError:  # no folder that numba can write to
                _notice.outlook = "set NUMBA_CACHE_DIR to a folder that can be written, to do this only once"
        return compiled

    return compile_lazily


class _Cache(FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba's own imports its whole compiler first, which is a third of a warm start."""
        rtsys.initialize(context)
        with contextlib.suppress(OSError):
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk costs only the next run's time
            super().save_overload(signature, result)


@functools.cache
def _imports(file: Path) -> list[Path]:
    modules = []
    for package, names in _IMPORT.findall(file.read_bytes()):
        base = _PACKAGE.joinpath(*package.decode().split("."))
        modules += [base, *(base / name for name in re.findall(r"\w+", names.decode()))]
    files = (file for module in modules for file in (module.with_suffix(".py"), module / "__init__.py"))
    return [file for file in files if file.is_file()]


@functools.cache
def _imports_checksum(file: Path) -> int:
    """Changes with any file of this package that `file` imports, directly or not."""
    found = [file]
    for importer in found:
        found += [path for path in _imports(importer) if path not in found]
    return zlib.crc32(b"".join(path.read_bytes() for path in found[1:]))


class _FirstRunNotice(event.Listener):
    said = False
    outlook = "later runs start from the cache"

    def on_start(self, _: event.Event) -> None:
        if not self.said:
            self.said = True
            logging.getLogger(__name__).info("compiling for this CPU; %s", self.outlook)

    def on_end(self, _: event.Event) -> None:
        pass


class _RareCollections(event.Listener):
    """The compiler makes millions of objects, and would spend a tenth of its time in collecting garbage."""

    def __init__(self) -> None:
        self._thresholds: list[tuple[int, int, int]] = []

    def on_start(self, _: event.Event) -> None:
        self._thresholds.append(gc.get_threshold())
        gc.set_threshold(100_000)

    def on_end(self, _: event.Event) -> None:
        gc.set_threshold(*self._thresholds.pop())


event.register("numba:compile", _RareCollections())
_notice = _FirstRunNotice()
event.register("numba:compile", _notice)

# Once glibc has freed a block this large it keeps smaller ones for reuse, where it would otherwise map each
# stage's output afresh, and fault every page of it in.
np.empty(1 << 23, np.uint8)
