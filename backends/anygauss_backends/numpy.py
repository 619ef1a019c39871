"""NumPy: no autodiff, so gradients are the user's or central differences."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from anygauss.backend import Array, Backend, Shape
from anygauss_backends._shared import amended

_ARRAYS = np.ndarray, np.generic


def _reduction(ufunc: Any) -> Any:
    # NumPy's functions spend longer in Python than these small reductions take.
    return lambda x, axis=None, keepdims=False: ufunc.reduce(
        x, axis, None, None, keepdims
    )


def _vecdot(x: Array, y: Array) -> Array:
    return x.dot(y) if x.ndim == 1 == y.ndim else np.vecdot(x, y)


@lru_cache(maxsize=16)
def _members(shape: Shape) -> tuple[Array, ...]:
    return np.indices(shape, sparse=True)


class NumPyBackend(Backend):
    """The backend for `numpy.ndarray`.

    On small arrays a method takes half the time of the function of the same name.
    """

    name = "numpy"
    xp = amended(
        np,
        sum=_reduction(np.add),
        max=_reduction(np.maximum),
        min=_reduction(np.minimum),
        any=_reduction(np.logical_or),
        all=_reduction(np.logical_and),
        reshape=lambda x, shape: x.reshape(shape),
        astype=lambda x, dtype, copy=True: np.array(x, dtype, copy=copy or None),
        take=lambda x, indices, axis=None: x.take(indices, axis),
        nonzero=np.ndarray.nonzero,
        searchsorted=np.ndarray.searchsorted,
        vecdot=_vecdot,
    )
    rows: Any = staticmethod(list)
    stack: Any = staticmethod(np.array)

    def owns(self, value: object) -> bool:
        return isinstance(value, _ARRAYS)

    def device_of(self, array: Array) -> None:
        return None

    def is_host(self, device: Any) -> bool:
        return True

    def index_dtype(self, device: Any) -> Any:
        return np.int_

    def array(self, values: Any, dtype: Any, device: Any) -> Array:
        return np.asarray(values, dtype)

    def copy(self, array: Array) -> Array:
        return array.copy()

    def to_numpy(self, array: Array) -> Array:
        return np.asarray(array)

    def all_true(self, mask: Array) -> bool:
        return 0 not in mask.tobytes() if mask.ndim else bool(mask)

    def all_finite(self, array: Array) -> bool:
        flat = array.ravel("K")
        return math.isfinite(flat.dot(flat))

    def matvec(self, matrix: Array, vector: Array) -> Array:
        single = matrix.ndim == 2 and vector.ndim == 1
        return matrix.dot(vector) if single else np.matvec(matrix, vector)

    def vecmat(self, vector: Array, matrix: Array) -> Array:
        single = matrix.ndim == 2 and vector.ndim == 1
        return vector.dot(matrix) if single else np.vecmat(vector, matrix)

    def scatter(self, array: Array, indices: Array, values: Array) -> Array:
        result = array.copy()
        np.put_along_axis(result, indices, values, axis=-1)
        return result

    def put_row(self, matrix: Array, index: Array, row: Array) -> Array:
        matrix = matrix if matrix.flags.writeable else matrix.copy()
        matrix[*_members(index.shape), index] = row
        return matrix


backend = NumPyBackend()
