"""From Stan's flat lists of names, such as `L.2.1`, to variables with shapes."""

from __future__ import annotations

from collections import Counter

import numpy as np

from anygauss._backend.protocol import Array
from anygauss.interop._variables import Shapes

_PARTS = {"real": "1", "imag": "2"}


def columns_of(names: list[str]) -> dict[str, Array]:
    """Give each variable an array, of its own shape, of its elements' places in `names`.

    A complex number has a last axis of 2. A tuple's members are `pair:1`, `pair:2`.
    """
    elements: dict[str, dict[tuple[int, ...], int]] = {}
    for column, name in enumerate(names):
        variable, index = _parse(name)
        elements.setdefault(variable, {})[index] = column
    columns = {}
    for variable, places in elements.items():
        shape = [max(axis) + 1 for axis in zip(*places, strict=True)]
        columns[variable] = np.empty(shape, int)
        for index, column in places.items():
            columns[variable][index] = column
    return columns


def unconstrained_shapes(names: list[str]) -> Shapes:
    """Give each parameter its stretch of Stan's unconstrained vector: a scalar, or flat.

    They are flat because Stan does not list an array's names in the vector's order.
    """
    stems = [name.partition(".")[0].partition(":")[0] for name in names]
    scalars = set(names)
    return {k: () if k in scalars else (n,) for k, n in Counter(stems).items()}


def _parse(name: str) -> tuple[str, tuple[int, ...]]:
    """Split `a.2:1.3` into the variable `a:1` and the index (1, 2)."""
    levels = [level.split(".") for level in name.split(":")]
    index = tuple(int(_PARTS.get(i, i)) - 1 for level in levels for i in level[1:])
    return ":".join(level[0] for level in levels), index
