"""Dicts of named arrays, which are every adapter's positions."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from anygauss._backend.protocol import Array, Backend, Shape
from anygauss._density.rows import FlatGradient
from anygauss._positions.bounds import periodic
from anygauss._positions.constraints import Real
from anygauss._positions.layout import Layout, locate, type_name

Variables = dict[str, Array]
Shapes = dict[str, Shape]

ANGLE = periodic(-math.pi, math.pi)
"""The turn in which every one of the libraries puts its angles."""


class Whole(Real):
    """Marks a leaf whose elements are not its variable's, so a concern names none."""

    axes = 1


class Latent(NamedTuple):
    """One of a model's free variables, and the unconstrained leaf that stands for it."""

    name: str
    shape: Shape
    leaf: str
    leaf_shape: Shape
    is_angle: bool = False


class Packing:
    """The map between `[n, ...]` NumPy leaves and a library's `[n, d]` flat rows."""

    def __init__(self, shapes: Shapes, dtype: Any) -> None:
        self.shapes, self.dtype = shapes, dtype
        self.slices: dict[str, slice] = {}
        self.dim = 0
        for name, shape in shapes.items():
            self.slices[name] = slice(self.dim, self.dim + math.prod(shape))
            self.dim += math.prod(shape)

    def join(self, leaves: Variables) -> Array:
        """Give new, contiguous rows."""
        count = len(leaves[next(iter(self.shapes))])
        rows = np.empty((count, self.dim), self.dtype)
        for name, columns in self.slices.items():
            rows[:, columns] = leaves[name].reshape(count, -1)
        return rows

    def split(self, rows: Array) -> Variables:
        """Undo `join`."""
        return {
            name: rows[:, self.slices[name]].reshape(len(rows), *shape)
            for name, shape in self.shapes.items()
        }


class PackedGradient(FlatGradient):
    """The `value_and_grad` of leaves, from a function of the library's own flat rows."""

    def __init__(
        self, packing: Packing, function: Callable[[Array], tuple[Array, Array]]
    ) -> None:
        self._packing, self._function = packing, function

    def __call__(self, leaves: Variables) -> tuple[Array, Variables]:
        values, gradients = self._function(self._packing.join(leaves))
        return values, self._packing.split(gradients)

    def of_rows(self, layout: Layout) -> Callable[[Array], tuple[Array, Array]]:
        slices = self._packing.slices
        ours = np.r_[*(slices[str(name)] for (name,) in layout.paths)]
        theirs, convert = np.argsort(ours), layout.ops.array

        def function(rows: Array) -> tuple[Array, Array]:
            values, gradients = self._function(rows.take(theirs, axis=1))
            return convert(values), convert(gradients.take(ours, axis=1))

        return function


def one_row(variables: Variables) -> Variables:
    """Give each array a leading axis of length 1."""
    return {name: value[None] for name, value in variables.items()}


def row_of(rows: Variables, index: int) -> Variables:
    """Take one position out of several."""
    return {name: value[index, ...] for name, value in rows.items()}


def read_variables(
    given: Any,
    argument: str,
    shapes: Shapes,
    ignored: frozenset[str],
    backend: Backend,
    dtype: Any,
    device: Any,
) -> tuple[Variables, Shape]:
    """Convert a user's dict to arrays, and give the leading axes that they share.

    Raises:
        TypeError, ValueError: Naming a variable that is missing, unknown and not
            `ignored`, no number, or of the wrong shape.
    """
    expected = f"the model's own variables, {', '.join(map(repr, shapes))}"
    if not isinstance(given, Mapping):
        raise TypeError(
            f"{argument} must be a dict of {expected}; got {type_name(given)}"
        )
    for name in given:
        if name not in shapes and name not in ignored:
            raise ValueError(f"{locate(argument, (name,))} is not one of {expected}")
    if missing := [name for name in shapes if name not in given]:
        raise ValueError(
            f"{argument} has no value for {', '.join(map(repr, missing))}. To change"
            " some of the adapter's start, write init | {name: value}."
        )
    arrays, shared = {}, None
    for name, shape in shapes.items():
        where = locate(argument, (name,))
        try:
            leaf = arrays[name] = backend.array(given[name], dtype, device)
        except (TypeError, ValueError):
            raise TypeError(
                f"{where} must be a number or an array, got {type_name(given[name])}"
            ) from None
        if shared is None:
            shared = tuple(leaf.shape[: max(leaf.ndim - len(shape), 0)])
            if argument == "init":
                shared = ()
            elif argument == "starts" and len(shared) != 1:
                raise ValueError(
                    f"{where} must have an axis of paths and then shape {shape},"
                    f" got shape {tuple(leaf.shape)}"
                )
        if tuple(leaf.shape) != (*shared, *shape):
            raise ValueError(
                f"{where} must have shape {(*shared, *shape)}, got {tuple(leaf.shape)}"
            )
    return arrays, shared or ()
