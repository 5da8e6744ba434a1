"""The inverse of a Cholesky factor, without the GIL. SciPy's Python wrappers hold it, which stalls other trials."""

import ctypes
from collections.abc import Callable

import numpy as np
from scipy import LowLevelCallable
from scipy.linalg import cython_lapack

_POINTER = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def inverse_root(matrix: np.ndarray, penalty: float) -> np.ndarray | None:
    """Upper triangular float32 ``R``, with ``R @ R.T`` the inverse of ``matrix + penalty * I``, if that is positive.

    Only the lower triangle of ``matrix`` is read.
    """
    work = np.ascontiguousarray(np.tril(matrix), np.float32)
    work[np.diag_indices_from(work)] += penalty
    size, failed = ctypes.byref(ctypes.c_int(len(work))), ctypes.c_int()
    _routine("spotrf", 5)(b"U", size, work.ctypes.data, size, ctypes.byref(failed))
    if not failed.value:
        _routine("strtri", 6)(b"U", b"N", size, work.ctypes.data, size, ctypes.byref(failed))
    return None if failed.value else work.T


def _routine(name: str, n_arguments: int) -> Callable[..., None]:
    exported = LowLevelCallable.from_cython(cython_lapack, name)
    address = _POINTER(exported.function, exported.signature.encode())
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)(address)
