"""Random numbers, as a pure function of a seed, a purpose and an index."""

from __future__ import annotations

from enum import IntEnum, auto
from typing import Any

from anygauss._backend.ops import Ops
from anygauss._backend.protocol import Array, Distribution, Shape


class Stream(IntEnum):
    """What random numbers are for. No two purposes share any."""

    JITTER = auto()
    ELBO = auto()
    SCREEN = auto()
    GRADIENT = auto()
    PROPOSALS = auto()
    RESAMPLE = auto()
    MEAN_FIELD = auto()
    REFINE = auto()
    LANCZOS = auto()
    PROBE = auto()
    MOMENTUM = auto()
    ACCEPT = auto()
    SAMPLE = auto()
    SCOUTS = auto()
    WIDTHS = auto()
    HUBS = auto()
    BRIDGE = auto()
    DRIVER = auto()


class Randomness:
    """One seed's numbers. Each `group`, such as a block of data sets, has its own."""

    def __init__(self, ops: Ops, seed: Any, group: Any = 0) -> None:
        self.ops, self.seed, self.group = ops, seed, group

    def normal(
        self, stream: Stream, shape: Shape, index: Any = 0, by_row: bool = False
    ) -> Array:
        """Draw standard normals. With `by_row`, no row depends on how many there are."""
        return self._draw("normal", stream, shape, index, by_row)

    def uniform(
        self, stream: Stream, shape: Shape, index: Any = 0, by_row: bool = False
    ) -> Array:
        """Draw uniforms on [0, 1)."""
        return self._draw("uniform", stream, shape, index, by_row)

    def _draw(
        self, kind: Distribution, stream: Stream, shape: Shape, index: Any, by_row: bool
    ) -> Array:
        ops = self.ops
        draw = ops.backend.random_rows if by_row else ops.backend.random
        key = int(stream), self.group, index if ops.backend.compiles else int(index)
        return draw(kind, self.seed, key, shape, ops.dtype, ops.device)
