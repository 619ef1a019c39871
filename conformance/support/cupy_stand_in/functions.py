"""The functions at CuPy's top level. Most are NumPy's, behind CuPy's checks."""

import numpy as np

from conformance.support.cupy_stand_in.arrays import (
    array,
    elementwise,
    ndarray,
    operand,
    result,
    values_of,
    view,
)
from conformance.support.cupy_stand_in.costs import pay

_FROM_NUMPY = """
    bool_ int8 int16 int32 int64 intp uint8 uint16 uint32 uint64 float16 float32 float64
    complex64 complex128 integer floating dtype finfo iinfo isdtype issubdtype
    broadcast_shapes e inf nan newaxis pi
"""
_ELEMENTWISE = """
    abs absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and
    bitwise_or bitwise_xor ceil conj copysign cos cosh divide equal exp expm1 floor
    floor_divide greater greater_equal hypot invert isfinite isinf isnan left_shift less
    less_equal log log10 log1p log2 logaddexp logical_and logical_not logical_or
    logical_xor maximum minimum multiply negative nextafter not_equal positive power
    reciprocal remainder right_shift round sign signbit sin sinh sqrt square subtract
    tan tanh trunc where
"""
_VIEWS = """
    broadcast_to diagonal expand_dims flip moveaxis real squeeze swapaxes transpose
"""
_CREATORS = "arange empty eye linspace ones zeros"
# Functions of one array, by about how many kernels each launches.
_OF_ONE_ARRAY = {
    1: "all any argmax argmin count_nonzero diff max mean min prod sum tile trace",
    2: "roll tril triu",
    3: "cumprod cumsum std var",
}
_MOST_COPIED_SINGLY = 8  # With more parts, CuPy uploads their addresses to one kernel.


def _kernel(function, launches, arrays=1):
    """Wrap a function whose first `arrays` arguments must be on the device."""
    quiet = np.errstate(all="ignore")(function)

    def run(*arguments, **keywords):
        inputs = map(values_of, arguments[:arrays])
        return result(quiet(*inputs, *arguments[arrays:], **keywords), launches)

    return run


def _view(function):
    def run(a, *arguments, **keywords):
        if type(a) is not ndarray:
            raise TypeError(f"Unsupported type {type(a)}")
        return view(np.asarray(function(a._values, *arguments, **keywords)), a._device)

    return run


def asarray(a, dtype=None, order=None, *, copy=None, blocking=False):
    return array(a, dtype, copy)


def asnumpy(a):
    return a.get() if type(a) is ndarray else np.asarray(a)


def ascontiguousarray(a, dtype=None):
    return array(a if a._values.flags.c_contiguous else a.copy(), dtype, copy=False)


def full(shape, fill_value, dtype=None):
    return result(np.full(shape, operand(fill_value), dtype))


def full_like(a, fill_value, dtype=None):
    return full(a.shape, fill_value, a.dtype if dtype is None else dtype)


def zeros_like(a, dtype=None):
    return full_like(a, 0, dtype)


def ones_like(a, dtype=None):
    return full_like(a, 1, dtype)


def empty_like(a, dtype=None):
    return result(np.empty_like(a._values, dtype), launches=0)


def reshape(a, shape):
    return ndarray.reshape(a, shape)


def broadcast_arrays(*arrays):
    shape = np.broadcast_shapes(*(a.shape for a in arrays))
    return [_view(np.broadcast_to)(a, shape) for a in arrays]


def result_type(*items):
    return np.result_type(*(a.dtype if type(a) is ndarray else a for a in items))


def can_cast(from_, to):
    return np.can_cast(result_type(from_), to)


def concatenate(tup, axis=0, *, dtype=None):
    parts = [values_of(a) for a in tup]
    joined = np.concatenate(parts, axis, dtype=dtype)
    if len(parts) <= _MOST_COPIED_SINGLY:
        return result(joined, len(parts))
    pay("uploads")
    return result(joined)


def stack(tup, axis=0):
    return concatenate([_view(np.expand_dims)(a, axis) for a in tup], axis)


def repeat(a, repeats, axis=None):
    """`repeats` is an int or a list: CuPy refuses an array."""
    return result(np.repeat(values_of(a), repeats, axis))


def take(a, indices, axis=None):
    """An index out of range wraps around, where NumPy would raise."""
    return result(np.take(values_of(a), operand(indices), axis, mode="wrap"))


def take_along_axis(a, indices, axis):
    taken = np.take_along_axis(values_of(a), values_of(indices), axis)
    return result(taken, 1 if a.ndim == 1 else 2 * a.ndim + 1)


def nonzero(a):
    pay("reads")
    return tuple(map(result, np.nonzero(values_of(a))))


def sort(a, axis=-1, kind=None):
    return result(np.sort(values_of(a), axis, "stable"), 4)


def argsort(a, axis=-1, kind=None):
    return result(np.argsort(values_of(a), axis, "stable"), 5)


def partition(a, kth, axis=-1):
    return result(np.partition(values_of(a), kth, axis), 4)


def argpartition(a, kth, axis=-1):
    return result(np.argpartition(values_of(a), kth, axis), 5)


def searchsorted(a, v, side="left", sorter=None):
    sorter = None if sorter is None else values_of(sorter)
    return result(np.searchsorted(values_of(a), values_of(v), side, sorter), 2)


def _wrapping(names, wrap):
    return {name: wrap(getattr(np, name)) for name in names.split()}


_WRITTEN_OUT = (
    *(ndarray, array, asarray, asnumpy, ascontiguousarray, result_type, can_cast),
    *(full, full_like, zeros_like, ones_like, empty_like),
    *(reshape, broadcast_arrays, concatenate, stack, repeat, take, take_along_axis),
    *(nonzero, sort, argsort, partition, argpartition, searchsorted),
)

MEMBERS = {
    **_wrapping(_FROM_NUMPY, lambda member: member),
    **_wrapping(_ELEMENTWISE, elementwise),
    **_wrapping(_VIEWS, _view),
    **_wrapping(_CREATORS, lambda function: _kernel(function, 1, arrays=0)),
    **_wrapping("matmul outer tensordot", lambda f: _kernel(f, 1, arrays=2)),
    **{
        name: _kernel(getattr(np, name), launches)
        for launches, names in _OF_ONE_ARRAY.items()
        for name in names.split()
    },
    **{member.__name__: member for member in _WRITTEN_OUT},
}
