"""Reading a position as a person wrote it."""

from __future__ import annotations

from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from anygauss._backend.ops import Ops, ops_for
from anygauss._backend.protocol import Array, Backend, Path, Shape, Tree
from anygauss._backend.registry import arrays_in, backend_of, get_backend, is_array
from anygauss._limits import DEEPEST_NESTING
from anygauss._positions.constraints import Fixed, real
from anygauss._positions.layout import Layout, is_number_list, locate, type_name


class Position(NamedTuple):
    """A position, taken apart.

    Attributes:
        layout: Its layout, without the leading axes.
        parameters: Its parameters, as arrays of one dtype and device.
        constraints: One for each leaf, be it a parameter or not.
        backend_is_default: Whether nothing said which backend to use.
    """

    layout: Layout
    parameters: list[Array]
    constraints: tuple[Any, ...]
    backend_is_default: bool


def read_position(
    tree: Tree,
    argument: str,
    *,
    constraints: Any = None,
    backend: Backend | None = None,
    args: Any = (),
    leading_axes: int = 0,
) -> Position:
    """Take a position apart, or raise an error that names `argument` and the leaf."""
    try:
        own = _telling_arrays(tree)
    except RecursionError:
        raise ValueError(
            f"{argument} holds itself, or is nested far past the limit of"
            f" {DEEPEST_NESTING} levels"
        ) from None
    hints = own or _telling_arrays(args)
    is_default = backend is None and not own
    if backend is None:
        backend = backend_of(hints[0]) if hints else get_backend("numpy")
    is_default = is_default and backend.name == "numpy"
    leaves, structure = backend.flatten(tree, is_number_list)

    def where(index: int) -> str:
        return locate(argument, backend.paths(structure)[index])

    marks = _assign(backend, constraints, structure, len(leaves), argument)
    found: dict[int, Any] = {}
    for index, leaf in enumerate(leaves):
        if isinstance(leaf, Fixed):
            marks[index] = leaf
        elif not (isinstance(marks[index], Fixed) or leaf is None or callable(leaf)):
            if (fault := _fault(backend, leaf)) is not None:
                raise TypeError(f"{where(index)} {fault}")
            found[index] = leaf

    ops = _common_ops(backend, found, hints, where)
    parameters = {index: ops.array(leaf) for index, leaf in found.items()}
    shapes = _shapes(parameters, leading_axes, where)
    layout = Layout(
        ops,
        structure,
        tuple(shapes.get(index) for index in range(len(leaves))),
        tuple(
            leaf if callable(leaf) and not isinstance(mark, Fixed) else None
            for leaf, mark in zip(leaves, marks, strict=True)
        ),
    )
    if layout.dim == 0:
        raise ValueError(f"{argument} holds no parameter: it needs a float element")
    return Position(layout, list(parameters.values()), tuple(marks), is_default)


def _telling_arrays(tree: Tree) -> list[Array]:
    """List the arrays that say which backend is meant, those that say most first."""
    arrays = [a for a in arrays_in(tree) if not isinstance(a, np.generic)]
    return sorted(arrays, key=lambda array: isinstance(array, np.ndarray))


def _is_constraint(node: object) -> bool:
    methods = hasattr(node, "forward") and hasattr(node, "inverse")
    return isinstance(node, Fixed) or (methods and not isinstance(node, type))


def _assign(
    backend: Backend, constraints: Any, structure: Any, leaves: int, argument: str
) -> list[Any]:
    """Give each leaf the constraint that stands at it, or above it."""
    marks: list[Any] = [real] * leaves
    if constraints is None:
        return marks
    below: dict[Path, list[int]] = {}
    paths = backend.paths(structure)
    for index, path in enumerate(paths):
        for depth in range(len(path) + 1):
            below.setdefault(path[:depth], []).append(index)
    given, given_structure = backend.flatten(constraints, _is_constraint)
    for path, constraint in zip(backend.paths(given_structure), given, strict=True):
        if constraint is not None and not _is_constraint(constraint):
            raise TypeError(
                f"{locate('constraints', path)} must be a constraint, such as"
                " constraints.positive or constraints.interval(0, 1), or an object"
                f" with forward and inverse; got {constraint!r}"
            )
        if path not in below and path[:-1] in paths and isinstance(path[-1], int):
            raise ValueError(
                f"{locate('constraints', path)} matches no leaf, since"
                f" {locate(argument, path[:-1])} is one array. Bound its elements together:"
                " constraints.interval([-np.inf, 0], [np.inf, np.inf])"
            )
        if path not in below:
            names = ", ".join(locate(argument, each) for each in paths[:20])
            raise ValueError(
                f"{locate('constraints', path)} matches no leaf of {argument},"
                f" whose leaves are {names} (a list of numbers is one leaf)"
            )
        for index in below[path]:
            marks[index] = real if constraint is None else constraint
    return marks


def _is_plain(leaf: object) -> bool:
    return type(leaf) is list or (isinstance(leaf, Real) and not isinstance(leaf, bool))


def _fault(backend: Backend, leaf: Any) -> str | None:
    """Say why a leaf cannot be a parameter, if it cannot."""
    mark = "mark it with constraints.fixed(value)"
    if _is_plain(leaf):
        return None
    if not is_array(leaf):
        return (
            f"is a {type_name(leaf)}, not a number or an array: convert it, or {mark}"
        )
    if not backend.owns(leaf):
        return (
            f"is a {type_name(leaf)}, but the backend is {backend.name}:"
            " a position takes the arrays of one library"
        )
    xp = backend.xp
    if xp.isdtype(leaf.dtype, ("integral", "bool")):
        return (
            f"has dtype {leaf.dtype}: convert it to a float dtype if it is a"
            f" parameter, or {mark} if it is not"
        )
    if leaf.dtype not in (xp.float32, xp.float64):
        return f"has dtype {leaf.dtype}: a parameter must be float32 or float64"
    return None


def _common_ops(
    backend: Backend, found: dict[int, Any], hints: list[Array], where: Any
) -> Ops:
    """Find the one dtype and device of a position's arrays, or else choose them."""
    kinds = {
        index: (leaf.dtype, backend.device_of(leaf))
        for index, leaf in found.items()
        if not _is_plain(leaf)
    }
    if kinds:
        (first, kind), *others = kinds.items()
        for index, other in others:
            for what, ours, theirs in zip(
                ("dtype", "device"), kind, other, strict=True
            ):
                if ours != theirs:
                    raise TypeError(
                        f"{where(index)} has {what} {theirs}, but {where(first)} has"
                        f" {ours}: a position takes one {what}"
                    )
        return ops_for(backend, *kind)

    xp, data = backend.xp, [array for array in hints if backend.owns(array)]
    device = backend.device_of(data[0] if data else backend.array(0.0, None, None))
    dtypes = [array.dtype for array in data] if backend.differentiates else []
    dtype = next((d for d in (xp.float64, xp.float32) if d in dtypes), None)
    if found and all(isinstance(leaf, np.float32) for leaf in found.values()):
        dtype = xp.float32
    if dtype is None:  # Differences need every digit, whatever the data's dtype.
        dtype = backend.default_dtype(device)
    return ops_for(backend, backend.array(0.0, dtype, device).dtype, device)


def _shapes(
    parameters: dict[int, Array], leading_axes: int, where: Any
) -> dict[int, Shape]:
    """Give the parameters' shapes, less the leading axes that they must share."""
    shared = None
    for index, leaf in parameters.items():
        batch_shape = tuple(leaf.shape[:leading_axes])
        shared = batch_shape if shared is None else shared
        if len(batch_shape) < leading_axes or batch_shape != shared or 0 in batch_shape:
            raise ValueError(
                f"{where(index)} has shape {tuple(leaf.shape)}, but every leaf needs"
                " the same leading axis, with one row for each path"
            )
    return {i: tuple(leaf.shape[leading_axes:]) for i, leaf in parameters.items()}
