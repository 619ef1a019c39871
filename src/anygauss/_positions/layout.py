"""The map between a structure of arrays and one flat vector."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from numbers import Real
from typing import Any

import numpy as np

from anygauss._backend.ops import Ops
from anygauss._backend.protocol import Array, Backend, Path, Shape, Tree
from anygauss._backend.registry import is_array


@dataclass(frozen=True)
class Layout:
    """A position's structure, shapes, dtype and device, without its values.

    Attributes:
        structure: The backend's description of the tree.
        shapes: One for each leaf; `None` for a leaf that is no parameter.
        constants: What stands at those leaves: `None`, or a module's function.
    """

    ops: Ops
    structure: Any
    shapes: tuple[Shape | None, ...]
    constants: tuple[Any, ...]

    @cached_property
    def parameters(self) -> dict[int, Shape]:
        """The parameters' shapes, by their index among the leaves."""
        return {i: shape for i, shape in enumerate(self.shapes) if shape is not None}

    @cached_property
    def offsets(self) -> tuple[int, ...]:
        """Where each parameter starts in the flat vector, and where the last ends."""
        return tuple(accumulate(map(math.prod, self.parameters.values()), initial=0))

    @cached_property
    def _spans(self) -> list[tuple[slice, Shape]]:
        slices = map(slice, self.offsets, self.offsets[1:])
        return list(zip(slices, self.parameters.values(), strict=True))

    @property
    def dim(self) -> int:
        """The length of the flat vector."""
        return self.offsets[-1]

    @cached_property
    def is_flat(self) -> bool:
        """Whether the only parameter is the flat vector itself."""
        return list(self.parameters.values()) == [(self.dim,)]

    @cached_property
    def is_bare(self) -> bool:
        """Whether the position is one array, in no structure."""
        return self.structure == self.ops.backend.flatten(0.0)[1]

    @cached_property
    def paths(self) -> list[Path]:
        """Each leaf's way down from the root."""
        return self.ops.backend.paths(self.structure)

    def join(self, parameters: Sequence[Array]) -> Array:
        """Concatenate parameters that share their leading axes, to `[..., dim]`."""
        xp, pieces = self.ops.xp, []
        for leaf, shape in zip(parameters, self.parameters.values(), strict=True):
            if len(shape) != 1:
                batch_shape = leaf.shape[: leaf.ndim - len(shape)]
                leaf = xp.reshape(leaf, (*batch_shape, math.prod(shape)))
            pieces.append(leaf)
        return xp.concat(pieces, axis=-1)

    def split(self, flat: Array) -> list[Array]:
        """Undo `join`."""
        if self.is_flat:
            return [flat]
        reshape, batch_shape, leaves = self.ops.xp.reshape, flat.shape[:-1], []
        for span, shape in self._spans:
            leaf = flat[..., span]
            leaves.append(
                leaf if len(shape) == 1 else reshape(leaf, batch_shape + shape)
            )
        return leaves

    def build(self, parameters: Sequence[Array]) -> Tree:
        """Put parameters into the structure."""
        leaves = list(self.constants)
        for index, leaf in zip(self.parameters, parameters, strict=True):
            leaves[index] = leaf
        return self.ops.backend.unflatten(self.structure, leaves)

    def unflatten(self, flat: Array) -> Tree:
        """Turn `[..., dim]` into the structure, with the same leading axes."""
        return self.build(self.split(flat))

    def match(self, tree: Tree, argument: str) -> list[Array]:
        """Give the parameters of a tree that must have this structure, as arrays."""
        backend = self.ops.backend
        if self.is_bare and backend.owns(tree):
            return [self.ops.array(tree)]
        leaves, structure = backend.flatten(tree, is_number_list)
        if structure != self.structure:
            ours, theirs = (
                [locate(argument, path) for path in backend.paths(each)]
                for each in (self.structure, structure)
            )
            raise ValueError(
                f"{argument} must have the position's structure, with leaves"
                f" {', '.join(ours)}; got a {type(tree).__name__} with"
                f" {', '.join(theirs)}"
            )
        return [self._as_array(leaves[i], argument, i) for i in self.parameters]

    def read(self, tree: Tree, argument: str) -> tuple[list[Array], Shape]:
        """Give a tree's parameters, and the leading axes that they must share."""
        leaves, shared = self.match(tree, argument), None
        for leaf, (index, shape) in zip(leaves, self.parameters.items(), strict=True):
            batch_shape = tuple(leaf.shape[: max(leaf.ndim - len(shape), 0)])
            shared = batch_shape if shared is None else shared
            if tuple(leaf.shape) != (*shared, *shape):
                raise ValueError(
                    f"{self.locate(argument, index)} must have shape"
                    f" {(*shared, *shape)}, got {tuple(leaf.shape)}"
                )
        return leaves, shared or ()

    def locate(self, argument: str, index: int) -> str:
        """Name a leaf as the caller would index it: `init['sigma']`."""
        return locate(argument, self.paths[index])

    def owner(self, coordinate: int) -> int:
        """Give the index of the leaf that holds a coordinate of the flat vector."""
        parameter_index = np.searchsorted(self.offsets, coordinate, side="right") - 1
        return list(self.parameters)[int(parameter_index)]

    def element(self, coordinate: int) -> tuple[int, Shape]:
        """Give the leaf that holds a coordinate of the flat vector, and its place there."""
        index = self.owner(coordinate)
        first = self.offsets[list(self.parameters).index(index)]
        return index, tuple(
            map(int, np.unravel_index(coordinate - first, self.parameters[index]))
        )

    def name_element(self, argument: str, coordinate: int) -> str:
        """Name a coordinate of the flat vector: `init['beta'][2]`."""
        index, place = self.element(coordinate)
        return self.locate(argument, index) + "".join(f"[{i}]" for i in place)

    def _as_array(self, leaf: Any, argument: str, index: int) -> Array:
        if not (
            self.ops.backend.owns(leaf)
            or isinstance(leaf, Real | np.ndarray)
            or is_number_list(leaf)
        ):
            raise TypeError(
                f"{self.locate(argument, index)} must be a number or a"
                f" {self.ops.backend.name} array, got {type_name(leaf)}"
            )
        return self.ops.array(leaf)


def is_number_list(node: object) -> bool:
    """Say whether a node is a rectangular, perhaps nested, list of plain numbers."""
    return type(node) is list and _list_shape(node) is not None


def _list_shape(node: object) -> Shape | None:
    if type(node) is not list:
        return () if isinstance(node, Real) and not isinstance(node, bool) else None
    shapes = set(map(_list_shape, node))
    shape = shapes.pop() if len(shapes) == 1 else None
    return None if shape is None else (len(node), *shape)


def broadcasts(first: Shape, second: Shape) -> bool:
    """Say whether two shapes broadcast together."""
    pairs = zip(reversed(first), reversed(second), strict=False)
    return all(a == b or 1 in (a, b) for a, b in pairs)


def locate(argument: str, path: Path) -> str:
    """Spell a path for an error message."""
    return argument + "".join(f"[{key!r}]" for key in path)


def label(path: Path) -> str:
    """Spell a path for a table: `layers.0.weight`, and `x` for a bare array."""
    named = bool(path) and isinstance(path[0], str)
    return ".".join(map(str, path if named else ("x", *path)))


def labelled_arrays(backend: Backend, tree: Tree) -> dict[str, np.ndarray[Any, Any]]:
    """Bring a tree's arrays to the host, under flat names."""
    leaves, structure = backend.flatten(tree)
    arrays: dict[str, np.ndarray[Any, Any]] = {}
    for path, leaf in zip(backend.paths(structure), leaves, strict=True):
        if is_array(leaf):
            name = label(path)
            while name in arrays:  # As {"a.b": ...} does beside {"a": {"b": ...}}.
                name += "_"
            arrays[name] = backend.to_numpy(leaf)
    return arrays


def type_name(value: object) -> str:
    """Name a value's type with its library: `torch.Tensor`."""
    kind = type(value)
    library = kind.__module__.partition(".")[0]
    return kind.__name__ if library == "builtins" else f"{library}.{kind.__name__}"
