"""The map from a flat unconstrained vector to a position in the user's coordinates."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from numbers import Number
from typing import Any

import numpy as np

from anygauss._backend.ops import Ops
from anygauss._backend.protocol import Array, Shape, Tree
from anygauss._backend.registry import is_array
from anygauss._positions.constraints import BuiltIn, Fixed, Real
from anygauss._positions.layout import Layout, is_number_list
from anygauss._positions.reading import Position
from anygauss._positions.skeleton import Skeleton, compute, take_arrays


class Transform:
    """Constraints, bound to the layout of the unconstrained position."""

    def __init__(self, layout: Layout, constraints: Sequence[Any]) -> None:
        self.layout, self.ops = layout, layout.ops
        self.constraints = tuple(constraints)
        # By index among the parameters, those that are not simply real.
        self.bounded = {
            parameter_index: constraints[index]
            for parameter_index, index in enumerate(layout.parameters)
            if not isinstance(constraints[index], Real)
        }
        self._fixed = {
            index: _fixed_value(self.ops, mark.value)
            for index, mark in enumerate(constraints)
            if isinstance(mark, Fixed)
        }

    def forward(self, theta: Array) -> tuple[list[Array], Array | float]:
        """Give the parameters of `[..., d]` rows, and the log Jacobians `[...]`."""
        xp, batch_shape = self.ops.xp, tuple(theta.shape[:-1])
        parameters, log_jacobian = self.layout.split(theta), 0.0
        for parameter_index, constraint in self.bounded.items():
            parameters[parameter_index], terms = self.apply(
                constraint, parameters[parameter_index], batch_shape
            )
            if terms.ndim > len(batch_shape):
                terms = xp.sum(terms, axis=tuple(range(len(batch_shape), terms.ndim)))
            log_jacobian = log_jacobian + terms
        return parameters, log_jacobian

    def apply(
        self, constraint: Any, u: Array, batch_shape: Shape
    ) -> tuple[Array, Array]:
        """Run one constraint forward, on a leaf with leading axes `batch_shape`."""
        if isinstance(constraint, BuiltIn):
            return constraint.forward(u)  # type: ignore[attr-defined]
        x, log_jacobian = over_rows(self.ops, constraint.forward, batch_shape, u)
        return self.ops.as_float(x), self.ops.as_float(log_jacobian)

    def build(self, parameters: Sequence[Array], batch_shape: Shape = ()) -> Tree:
        """Make a position of parameters with leading axes `batch_shape`, and fixed leaves."""
        if self.layout.is_bare:
            return parameters[0]
        layout, xp = self.layout, self.ops.xp
        if not self._fixed:
            return layout.build(parameters)
        leaves = list(layout.constants)
        for index, value in self._fixed.items():
            if batch_shape and isinstance(value, int):
                value = self.ops.integers(value)
            if batch_shape and is_array(value):
                value = xp.broadcast_to(value, (*batch_shape, *value.shape))
            leaves[index] = value
        for index, parameter in zip(layout.parameters, parameters, strict=True):
            leaves[index] = parameter
        return self.ops.backend.unflatten(layout.structure, leaves)

    def position(self, theta: Array) -> Tree:
        """Give the position of `[..., d]` rows."""
        return self.build(self.forward(theta)[0], tuple(theta.shape[:-1]))


def constrain(transform: Transform, theta: Array) -> Tree:
    """Give the position of `[..., d]` rows, in one program if the backend compiles."""
    parameters = [theta]
    if transform.bounded or not transform.layout.is_flat:
        parameters = compute(
            transform.ops.backend, lambda x: transform.forward(x)[0], theta
        )
    return transform.build(parameters, tuple(theta.shape[:-1]))


def unconstrain(position: Position, argument: str) -> tuple[Layout, list[Array]]:
    """Invert a position's constraints. Raises `ValueError` for a leaf outside its own."""
    layout, constraints = position.layout, position.constraints
    backend = layout.ops.backend
    leaves = dict(zip(layout.parameters, position.parameters, strict=True))
    bounded = {i: x for i, x in leaves.items() if not isinstance(constraints[i], Real)}
    if not bounded:
        return layout, position.parameters

    free, valid = compute(
        backend, partial(_invert, layout, argument, constraints), bounded
    )
    shapes = list(layout.shapes)
    for index, x in bounded.items():
        batch_shape = x.ndim - len(layout.parameters[index])
        if (
            backend.is_concrete(valid[index])
            and not backend.to_numpy(valid[index]).all()
        ):
            row = int(np.argmin(backend.to_numpy(valid[index])))
            needed = getattr(constraints[index], "requirement", "inside its constraint")
            raise ValueError(
                f"{layout.locate(argument, index)} must be {needed}, and not on the"
                f" boundary; got {f'{x[row, ...]} at path {row}' if batch_shape else x}"
            )
        shapes[index] = tuple(free[index].shape[batch_shape:])
    layout = replace(layout, shapes=tuple(shapes))
    if layout.dim == 0:
        raise ValueError(f"the constraints leave {argument} no free parameter")
    return layout, list((leaves | free).values())


def _invert(
    layout: Layout, argument: str, constraints: Sequence[Any], leaves: dict[int, Array]
) -> tuple[dict[int, Array], dict[int, Array]]:
    ops, free, valid = layout.ops, {}, {}
    xp = ops.xp
    for index, x in leaves.items():
        constraint, shape = constraints[index], layout.parameters[index]
        batch_shape = tuple(x.shape[: x.ndim - len(shape)])
        if not isinstance(constraint, BuiltIn):
            u = ops.as_float(over_rows(ops, constraint.inverse, batch_shape, x))
            free[index], valid[index] = u, _each(xp, xp.isfinite(u), batch_shape)
            continue
        built_in: Any = constraint
        try:
            if len(shape) < built_in.axes or 0 in shape[len(shape) - built_in.axes :]:
                raise ValueError(f"its shape is {shape}")
            with np.errstate(all="ignore"):
                u = built_in.inverse(x)
                back = built_in.forward(u)[0]
        except ValueError as error:
            raise ValueError(
                f"{layout.locate(argument, index)} must be {built_in.requirement}:"
                f" {error}"
            ) from None
        free[index], valid[index] = u, _each(xp, xp.isfinite(u), batch_shape)
        if built_in.axes and math.prod(shape):
            # Sums and symmetries are met only to the digits that people type.
            close = xp.abs(back - x) <= 1e-4 * xp.max(xp.abs(x))
            valid[index] = valid[index] & _each(xp, close, batch_shape)
    return free, valid


def _each(xp: Any, flags: Array, batch_shape: Shape) -> Array:
    return xp.all(flags, axis=tuple(range(len(batch_shape), flags.ndim)))


def over_rows(
    ops: Ops,
    function: Callable[..., Tree],
    batch_shape: Shape,
    *arrays: Array,
    vectorize: bool = True,
) -> Any:
    """Map a user's function, which returns a tree, over the leading axes `batch_shape`."""
    xp, backend, rows = ops.xp, ops.backend, math.prod(batch_shape)
    skeletons: list[Skeleton] = []

    def one(*row: Array) -> list[Array]:
        leaves, rest = take_arrays(backend, function(*row), _is_numeric, is_number_list)
        skeletons[1:] = [rest]
        if rest != skeletons[0]:
            raise ValueError(
                "postprocess or a constraint must give the same structure, of numbers and"
                f" arrays, for every position: {rest.difference(backend, skeletons[0])} varies"
            )
        # The user may hand back the same buffer every time.
        return [backend.copy(_to_array(ops, leaf)) for leaf in leaves]

    flat = [xp.reshape(x, (rows, *x.shape[len(batch_shape) :])) for x in arrays]
    results = None if batch_shape else one(*arrays)
    if batch_shape and vectorize and backend.vectorizes:
        with suppress(*backend.vectorize_errors):
            results = backend.vectorize(one)(*flat)
    if results is None:
        each = [one(*row) for row in zip(*map(backend.rows, flat), strict=True)]
        results = [backend.stack(column) for column in zip(*each, strict=True)]
    stacks = [
        xp.reshape(r, (*batch_shape, *r.shape[1:])) if batch_shape else r
        for r in results
    ]
    return skeletons[0].fill(backend, stacks)


def _is_numeric(leaf: object) -> bool:
    plain = isinstance(leaf, Number) or is_number_list(leaf)
    return plain or is_array(leaf) or hasattr(leaf, "__array__")  # As pandas' have.


def _to_array(ops: Ops, leaf: Any) -> Array:
    if ops.backend.owns(leaf):
        return leaf
    host = np.asarray(leaf)
    return ops.array(host) if host.dtype.kind == "f" else ops.integers(host)


def _fixed_value(ops: Ops, value: Any) -> Any:
    """Convert what is numeric. Ints stay, since they may serve as sizes."""
    convert = _is_numeric(value) and not isinstance(value, int)
    return _to_array(ops, value) if convert else value
