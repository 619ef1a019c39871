"""Separating a user's tree into its arrays and all the rest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from anygauss._backend.protocol import Array, Backend, Tree
from anygauss._backend.registry import is_array
from anygauss._positions.layout import locate


class Skeleton(NamedTuple):
    """A tree with its arrays taken out."""

    structure: Any
    leaves: tuple[Any, ...]
    gaps: tuple[int, ...]

    def fill(self, backend: Backend, arrays: Sequence[Array]) -> Tree:
        """Put arrays into the gaps."""
        leaves = list(self.leaves)
        for gap, array in zip(self.gaps, arrays, strict=True):
            leaves[gap] = array
        return backend.unflatten(self.structure, leaves)

    def names(self, backend: Backend, argument: str) -> list[str]:
        """Name the gaps, as the caller would index them."""
        paths = backend.paths(self.structure)
        return [locate(argument, paths[gap]) for gap in self.gaps]

    def difference(self, backend: Backend, other: Skeleton) -> str:
        """Name the first leaf that differs."""
        pairs = zip(
            backend.paths(self.structure), self.leaves, other.leaves, strict=False
        )
        return next((locate("result", p) for p, a, b in pairs if a != b), "the result")


def take_arrays(
    backend: Backend,
    tree: Tree,
    predicate: Callable[[Any], bool] = is_array,
    is_leaf: Callable[[Any], bool] | None = None,
) -> tuple[list[Array], Skeleton]:
    """Give the leaves for which `predicate` holds, and what is left."""
    leaves, structure = backend.flatten(tree, is_leaf)
    taken = {index: leaf for index, leaf in enumerate(leaves) if predicate(leaf)}
    rest = tuple(None if index in taken else leaf for index, leaf in enumerate(leaves))
    return list(taken.values()), Skeleton(structure, rest, tuple(taken))


def is_data(leaf: object) -> bool:
    """Say whether a leaf may change without changing a compiled program."""
    if isinstance(leaf, np.ndarray):
        return leaf.dtype.kind in "biufc"
    if isinstance(leaf, np.generic | float):
        return isinstance(leaf, np.floating | float)
    return is_array(leaf)


def compute(backend: Backend, function: Callable[..., Tree], *inputs: Any) -> Tree:
    """Call a function that holds users' objects, as one program if the backend compiles."""
    if not backend.compiles:
        return function(*inputs)
    skeletons = []

    def arrays_only(*inputs: Any) -> list[Array]:
        arrays, skeleton = take_arrays(backend, function(*inputs), backend.owns)
        skeletons.append(skeleton)
        return arrays

    arrays = backend.call(_apply, None, backend.stage(arrays_only, *inputs), inputs)
    return skeletons[-1].fill(backend, arrays)


def _apply(_: None, staged: Any, inputs: Any) -> Any:
    return staged(*inputs)
