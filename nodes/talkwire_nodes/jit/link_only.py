"""A compiler for kernels that only other kernels call.

numba optimises each function and generates its machine code, and does both again in every caller, up to
the one that Python calls. Only that last code ever runs. This compiler stops at LLVM's IR, so the work is
done once.
"""

from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _Library(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    @property
    def codegen(self) -> Any:
        """With no machine code, there is no place for the pointer through which it would reach Python."""
        return SimpleNamespace(set_env=lambda name, env: None) if self._finalized else self._codegen


class LinkOnlyCompiler(Compiler):
    def define_pipelines(self) -> Any:
        self.state.library = _Library(self.state.targetctx.codegen(), "callee")
        return super().define_pipelines()
