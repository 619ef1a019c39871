"""A backend bound to one dtype and device, with the array idioms that all layers use."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache, lru_cache
from typing import Any

import numpy as np
import optree

from anygauss._backend.protocol import Array, Backend, Shape, State
from anygauss._backend.registry import backend_of, get_backend


class Ops:
    """Where and in what precision a computation runs. Get one from `ops_for`.

    Attributes:
        eps, tiny, huge: The rounding unit, and the least and greatest values. They are
            the dtype's, or float32's if `single`: doubles on the host that stand for a
            float32 position are no more precise than it is.
        on_host: Whether the device is the CPU.
        reads_freely: Whether a branch on a value costs nothing.
    """

    def __init__(
        self, backend: Backend, dtype: Any, device: Any, single: bool = False
    ) -> None:
        self.backend, self.dtype, self.device = backend, dtype, device
        self.xp = backend.xp
        limits = np.finfo(np.float32) if single else self.xp.finfo(dtype)
        self.eps, self.huge = float(limits.eps), float(limits.max)
        self.tiny = float(limits.smallest_normal)
        self.on_host = backend.is_host(device)
        self.reads_freely = self.on_host and not backend.compiles
        self.dot, self.matvec = self.xp.vecdot, backend.matvec
        self.vecmat = backend.vecmat

    @property
    def index_dtype(self) -> Any:
        """The dtype of counts and indices."""
        return self.backend.index_dtype(self.device)

    def __reduce__(self) -> tuple[Any, ...]:
        # The result's arrays go where the library unpickles this one.
        return _restore, (self.backend, self.full((), 0.0))

    def on_device(self) -> AbstractContextManager[Any]:
        """Make this device the current one, for a library that has such a thing."""
        return self.backend.on_device(self.device)

    def array(self, values: Any) -> Array:
        """Convert to a float array."""
        return self.backend.array(values, self.dtype, self.device)

    def integers(self, values: Any) -> Array:
        """Convert host integers, or booleans, to an array of their kind."""
        return self.backend.array(np.asarray(values), None, self.device)

    def receive(self, tree: State, source: Ops) -> State:
        """Bring a tree of `source`'s arrays here. Integers and booleans keep their kind."""
        if source is self:
            return tree

        def move(leaf: Array) -> Array:
            if not source.backend.owns(leaf):
                return leaf
            host = source.backend.to_numpy(leaf)
            return self.array(host) if host.dtype.kind == "f" else self.integers(host)

        return tree_map(move, tree)

    def full(self, shape: Shape, value: float) -> Array:
        """Make a float array of one value."""
        return self.backend.full(shape, value, self.dtype, self.device)

    def int_full(self, shape: Shape, value: int = 0) -> Array:
        """Make an integer array of one value."""
        return self.backend.full(shape, int(value), self.index_dtype, self.device)

    def flags(self, shape: Shape, value: bool) -> Array:
        """Make a boolean array of one value."""
        return self.backend.full(shape, value, self.xp.bool, self.device)

    def arange(self, size: int) -> Array:
        """Count from 0 to `size` - 1."""
        return self.backend.arange(size, self.device)

    def eye(self, size: int) -> Array:
        """Make an identity matrix."""
        index = self.arange(size)
        return self.as_float(index[:, None] == index)

    def as_float(self, array: Array) -> Array:
        """Cast to the float dtype."""
        return self.xp.astype(array, self.dtype, copy=False)

    def generic_direction(self, size: int) -> Array:
        """Give a fixed vector, of no special direction, with magnitudes in [0.5, 1.5)."""
        return self.array(_generic_direction(size))

    def known_all_true(self, mask: Array) -> bool:
        """Say that all of a mask is true, if that can be known for free."""
        return self.reads_freely and self.backend.all_true(mask)

    def known_finite(self, *arrays: Array) -> bool:
        """Say that arrays are finite, if that can be known for free."""
        return self.reads_freely and all(map(self.backend.all_finite, arrays))

    def clip(self, array: Array, low: Any, high: Any) -> Array:
        """Bound an array. This is faster than most libraries' own `clip`."""
        return self.xp.minimum(self.xp.maximum(array, low), high)

    def replace_nonfinite(self, array: Array, otherwise: Any = 0.0) -> Array:
        """Replace NaN and infinities."""
        return self.xp.where(self.xp.isfinite(array), array, otherwise)

    def mean(self, array: Array, axis: int = -1) -> Array:
        """Average along an axis. This is faster than NumPy's own `mean`."""
        return self.xp.sum(array, axis=axis) / array.shape[axis]

    def logsumexp(self, array: Array, axis: int = -1) -> Array:
        """Compute `log(sum(exp(array)))`, which is -inf if all entries are."""
        xp = self.xp
        peak = self.replace_nonfinite(xp.max(array, axis=axis, keepdims=True))
        total = xp.sum(xp.exp(array - peak), axis=axis)
        return xp.log(total) + xp.squeeze(peak, axis=axis)

    def select(self, mask: Array, chosen: State, other: State) -> State:
        """Choose between two trees, by a mask over their leading axes."""

        def where(first: Array, second: Array) -> Array:
            spread = (..., *[None] * (first.ndim - mask.ndim))
            return self.xp.where(mask[spread], first, second)

        return tree_map(where, chosen, other)

    def take(self, tree: State, indices: Array) -> State:
        """Gather `[..., m]` entries along the axis of a tree that follows `...`."""
        xp, axis = self.xp, indices.ndim - 1
        batch_shape = indices.shape[:-1]

        def gather(leaf: Array) -> Array:
            if not batch_shape:
                return xp.take(leaf, indices, axis=0)
            # Whole rows by flat index: far faster than `take_along_axis`.
            size, tail = leaf.shape[axis], leaf.shape[axis + 1 :]
            offsets = xp.reshape(
                self.arange(math.prod(batch_shape)) * size, (*batch_shape, 1)
            )
            rows = xp.reshape(leaf, (math.prod(batch_shape) * size, *tail))
            taken = xp.take(rows, xp.reshape(indices + offsets, (-1,)), axis=0)
            return xp.reshape(taken, (*indices.shape, *tail))

        return tree_map(gather, tree)

    def pick(self, tree: State, index: Array) -> State:
        """Gather one entry along the axis of a tree that follows `index`'s axes."""
        first = (*[slice(None)] * index.ndim, 0, ...)
        return tree_map(lambda leaf: leaf[first], self.take(tree, index[..., None]))

    def best(self, options: State, scores: Array) -> State:
        """Give each of `[options, n]` columns the option of highest score."""
        return self.pick(self.moved(options, 0, 1), self.xp.argmax(scores, axis=0))

    def join(self, trees: list[State], axis: int) -> State:
        """Concatenate trees along an axis, counted from the front."""
        return tree_map(lambda *leaves: self.xp.concat(leaves, axis=axis), *trees)

    def moved(self, tree: State, source: int, destination: int) -> State:
        """Move an axis of every array in a tree."""
        return tree_map(lambda leaf: self.xp.moveaxis(leaf, source, destination), tree)

    def expand(self, tree: State, axis: int) -> State:
        """Give a tree a new axis of length 1, counted from the front."""
        return tree_map(lambda leaf: self.xp.expand_dims(leaf, axis=axis), tree)


@lru_cache(maxsize=4)
def _generic_direction(size: int) -> np.ndarray[Any, Any]:
    turns = np.arange(1, size + 1) * math.sqrt(2) % 1
    signs = np.where(np.arange(1, size + 1) * math.sqrt(7) % 1 < 0.7, 1, -1)
    direction = signs * (0.5 + turns)
    direction.flags.writeable = False
    return direction


def tree_map(function: Callable[..., Array], tree: State, *others: State) -> State:
    """Map over the arrays of the algorithms' own states, which are nested tuples."""
    mapper: Any = optree.tree_map
    return mapper(function, tree, *others)


@cache
def ops_for(backend: Backend, dtype: Any, device: Any) -> Ops:
    """Give the one `Ops` for this backend, dtype and device."""
    return Ops(backend, dtype, device)


@cache
def host_ops(single: bool = False) -> Ops:
    """Give NumPy's doubles, with the limits of float32 if `single`."""
    backend, doubles = get_backend("numpy"), np.dtype(np.float64)
    return (
        Ops(backend, doubles, None, True) if single else ops_for(backend, doubles, None)
    )


def ops_of(array: Array) -> Ops:
    """Give the `Ops` that a float array belongs to."""
    backend = backend_of(array)
    return ops_for(backend, array.dtype, backend.device_of(array))


def _restore(backend: Backend, array: Array) -> Ops:
    return ops_for(backend, array.dtype, backend.device_of(array))
