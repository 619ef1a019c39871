"""The map from a flat unconstrained vector to a position in the user's coordinates."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Number
from typing import Any

import numpy as np

from anygauss._backend.ops import Ops
from anygauss._backend.protocol import Array, Shape, Tree
from anygauss._backend.registry import is_array
from anygauss._positions.constraints import BuiltIn, Fixed, Real
from anygauss._positions.layout import Layout, is_number_list
from anygauss._positions.reading import Position
from anygauss._positions.skeleton import Skeleton, take_arrays


class Transform:
    """Constraints, bound to the layout of the unconstrained position."""

    def __init__(self, layout: Layout, constraints: Sequence[Any]) -> None:
        self.layout, self.ops = layout, layout.ops
        self.constraints = tuple(constraints)
        # By rank among the parameters, those that are not simply real.
        self.bounded = {
            rank: constraints[index]
            for rank, index in enumerate(layout.parameters)
            if not isinstance(constraints[index], Real)
        }
        self._fixed = {
            index: _fixed_value(self.ops, mark.value)
            for index, mark in enumerate(constraints)
            if isinstance(mark, Fixed)
        }

    def forward(self, theta: Array) -> tuple[list[Array], Array | float]:
        """Give the parameters of `[..., d]` rows, and the log Jacobians `[...]`."""
        xp, lead = self.ops.xp, tuple(theta.shape[:-1])
        parameters, log_jacobian = self.layout.split(theta), 0.0
        for rank, constraint in self.bounded.items():
            parameters[rank], terms = self.apply(constraint, parameters[rank], lead)
            if terms.ndim > len(lead):
                terms = xp.sum(terms, axis=tuple(range(len(lead), terms.ndim)))
            log_jacobian = log_jacobian + terms
        return parameters, log_jacobian

    def apply(self, constraint: Any, u: Array, lead: Shape) -> tuple[Array, Array]:
        """Run one constraint forward, on a leaf with leading axes `lead`."""
        if isinstance(constraint, BuiltIn):
            return constraint.forward(u)  # type: ignore[attr-defined]
        x, log_jacobian = over_rows(self.ops, constraint.forward, lead, u)
        return self.ops.real(x), self.ops.real(log_jacobian)

    def build(self, parameters: Sequence[Array], lead: Shape = ()) -> Tree:
        """Make a position of parameters with leading axes `lead`, and fixed leaves."""
        if self.layout.is_bare:
            return parameters[0]
        layout, xp = self.layout, self.ops.xp
        if not self._fixed:
            return layout.build(parameters)
        leaves = list(layout.constants)
        for index, value in self._fixed.items():
            if lead and isinstance(value, int):
                value = self.ops.integers(value)
            if lead and is_array(value):
                value = xp.broadcast_to(value, (*lead, *value.shape))
            leaves[index] = value
        for index, parameter in zip(layout.parameters, parameters, strict=True):
            leaves[index] = parameter
        return self.ops.backend.unflatten(layout.structure, leaves)

    def position(self, theta: Array) -> Tree:
        """Give the position of `[..., d]` rows."""
        return self.build(self.forward(theta)[0], tuple(theta.shape[:-1]))


def unconstrain(position: Position, argument: str) -> tuple[Layout, list[Array]]:
    """Invert a position's constraints. Raises `ValueError` for a leaf outside its own."""
    layout, constraints = position.layout, position.constraints
    backend = layout.ops.backend
    leaves = dict(zip(layout.parameters, position.parameters, strict=True))
    bounded = {i: x for i, x in leaves.items() if not isinstance(constraints[i], Real)}
    if not bounded:
        return layout, position.parameters

    free, valid = backend.call(_invert, (layout, argument), constraints, bounded)
    shapes = list(layout.shapes)
    for index, x in bounded.items():
        lead = x.ndim - len(layout.parameters[index])
        if (
            backend.is_concrete(valid[index])
            and not backend.to_numpy(valid[index]).all()
        ):
            row = int(np.argmin(backend.to_numpy(valid[index])))
            needed = getattr(constraints[index], "requirement", "inside its constraint")
            raise ValueError(
                f"{layout.locate(argument, index)} must be {needed}, and not on the"
                f" boundary; got {f'{x[row, ...]} at path {row}' if lead else x}"
            )
        shapes[index] = tuple(free[index].shape[lead:])
    layout = replace(layout, shapes=tuple(shapes))
    if layout.dim == 0:
        raise ValueError(f"the constraints leave {argument} no free parameter")
    return layout, list((leaves | free).values())


def _invert(
    static: tuple[Layout, str], constraints: Sequence[Any], leaves: dict[int, Array]
) -> tuple[dict[int, Array], dict[int, Array]]:
    layout, argument = static
    ops, free, valid = layout.ops, {}, {}
    xp = ops.xp
    for index, x in leaves.items():
        constraint, shape = constraints[index], layout.parameters[index]
        lead = tuple(x.shape[: x.ndim - len(shape)])
        if not isinstance(constraint, BuiltIn):
            u = ops.real(over_rows(ops, constraint.inverse, lead, x))
            free[index], valid[index] = u, _each(xp, xp.isfinite(u), lead)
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
        free[index], valid[index] = u, _each(xp, xp.isfinite(u), lead)
        if built_in.axes and math.prod(shape):
            # Sums and symmetries are met only to the digits that people type.
            close = xp.abs(back - x) <= 1e-4 * xp.max(xp.abs(x))
            valid[index] = valid[index] & _each(xp, close, lead)
    return free, valid


def _each(xp: Any, flags: Array, lead: Shape) -> Array:
    return xp.all(flags, axis=tuple(range(len(lead), flags.ndim)))


def over_rows(
    ops: Ops,
    function: Callable[..., Tree],
    lead: Shape,
    *arrays: Array,
    vectorize: bool = True,
) -> Any:
    """Map a user's function, which returns a tree, over the leading axes `lead`."""
    xp, backend, rows = ops.xp, ops.backend, math.prod(lead)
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

    flat = [xp.reshape(x, (rows, *x.shape[len(lead) :])) for x in arrays]
    results = None if lead else one(*arrays)
    if lead and vectorize and backend.vectorizes:
        with suppress(*backend.vectorize_errors):
            results = backend.vectorize(one)(*flat)
    if results is None:
        each = [one(*row) for row in zip(*map(backend.rows, flat), strict=True)]
        results = [backend.stack(column) for column in zip(*each, strict=True)]
    stacks = [xp.reshape(r, (*lead, *r.shape[1:])) if lead else r for r in results]
    return skeletons[0].fill(backend, stacks)


def _is_numeric(leaf: object) -> bool:
    return (
        is_array(leaf) or isinstance(leaf, Number | np.generic) or is_number_list(leaf)
    )


def _to_array(ops: Ops, leaf: Any) -> Array:
    if ops.backend.owns(leaf):
        return leaf
    host = np.asarray(leaf)
    return ops.array(host) if host.dtype.kind == "f" else ops.integers(host)


def _fixed_value(ops: Ops, value: Any) -> Any:
    """Convert what is numeric. Ints stay, since they may serve as sizes."""
    convert = _is_numeric(value) and not isinstance(value, int)
    return _to_array(ops, value) if convert else value
