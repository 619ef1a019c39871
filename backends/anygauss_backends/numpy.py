"""NumPy: no autodiff, so gradients are the user's or central differences."""

import math
from typing import Any

import numpy as np

from anygauss.backend import Array, Backend
from anygauss_backends._shared import amended, put_row_in_place


def _reduction(ufunc: Any) -> Any:
    # NumPy's functions spend longer in Python than these small reductions take.
    return lambda x, axis=None, keepdims=False: ufunc.reduce(
        x, axis, None, None, keepdims
    )


class NumPyBackend(Backend):
    """The backend for `numpy.ndarray`."""

    name = "numpy"
    xp = amended(
        np,
        sum=_reduction(np.add),
        max=_reduction(np.maximum),
        min=_reduction(np.minimum),
        any=_reduction(np.logical_or),
        all=_reduction(np.logical_and),
        reshape=lambda x, shape: x.reshape(shape),
        astype=lambda x, dtype, copy=True: x.astype(dtype, copy=copy),
    )
    matvec: Any = staticmethod(np.matvec)
    vecmat: Any = staticmethod(np.vecmat)
    rows: Any = staticmethod(list)
    stack: Any = staticmethod(np.array)

    def owns(self, value: object) -> bool:
        return isinstance(value, np.ndarray | np.generic)

    def device_of(self, array: Array) -> None:
        return None

    def is_host(self, device: Any) -> bool:
        return True

    def index_dtype(self, device: Any) -> Any:
        return np.int_

    def copy(self, array: Array) -> Array:
        return array.copy()

    def to_numpy(self, array: Array) -> Array:
        return np.asarray(array)

    def all_true(self, mask: Array) -> bool:
        return np.count_nonzero(mask) == mask.size

    def all_finite(self, array: Array) -> bool:
        return math.isfinite(np.vdot(array, array))

    def scatter(self, array: Array, indices: Array, values: Array) -> Array:
        result = array.copy()
        np.put_along_axis(result, indices, values, axis=-1)
        return result

    def put_row(self, matrix: Array, index: Array, row: Array) -> Array:
        return put_row_in_place(self, np.ascontiguousarray(matrix), index, row)


backend = NumPyBackend()
