"""How the codec's kernels are compiled. None allocates, so none needs numba's reference counts."""

from typing import Any

import numpy as np

from talkwire_nodes.jit.kernel import kernel

Record = Any
"""For annotations: one element of a structured array."""
Array = Any

# Casts fix the precision that decoding depends on, and keep numba from compiling a callee for each literal.
f32: Any = np.float32
i64: Any = np.int64
u64: Any = np.uint64
flag: Any = np.bool_

entry = kernel(_nrt=False, no_cfunc_wrapper=True)
"""For a kernel that Python calls."""
inner = kernel(_nrt=False, no_cfunc_wrapper=True, no_cpython_wrapper=True)
"""For a kernel that only other kernels call."""
inlined = kernel(_nrt=False, no_cfunc_wrapper=True, no_cpython_wrapper=True, forceinline=True)
"""For a kernel that other kernels call once a sample."""


def record(**fields: Any) -> np.dtype[np.void]:
    """A structured type from `name=type` or `name=(type, shape)`."""
    return np.dtype(list(fields.items()), align=True)
