"""What an algorithm works with: a density, random numbers and control flow."""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum, auto
from typing import Any

from anygauss._backend.ops import Ops
from anygauss._backend.protocol import Array, Distribution, Shape, State, Tree
from anygauss._density.density import Density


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


class Randomness:
    """Random numbers, as a pure function of a seed, a purpose and an index."""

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


class Problem:
    """One run of a method.

    Its loops and branches carry the density's counts along, so that the algorithms'
    states need not.
    """

    def __init__(self, density: Density, random: Randomness) -> None:
        self.density, self.random = density, random
        self.ops, self.xp, self.backend = density.ops, density.xp, density.backend
        self.dim, self.lead = density.dim, density.lead

    def loop(
        self,
        keep_going: Callable[[State], Array],
        step: Callable[[State], State],
        state: State,
    ) -> State:
        """Apply `step` while any entry of `keep_going(state)` is true."""
        return self._resume(
            self.backend.loop(
                lambda carried: self._any(keep_going(carried[0])),
                lambda carried: self._suspend(step(self._resume(carried))),
                self._suspend(state),
            )
        )

    def scan(
        self, step: Callable[[State, Any], tuple[State, Tree]], state: State, steps: int
    ) -> tuple[State, Tree]:
        """Apply `step(state, index)` `steps` times, and stack its second results."""

        def counted(carried: Any, index: Any) -> tuple[Any, Tree]:
            state, output = step(self._resume(carried), index)
            return self._suspend(state), output

        carried, outputs = self.backend.scan(counted, self._suspend(state), steps)
        return self._resume(carried), outputs

    def repeat(self, step: Callable[[State], State], state: State, steps: int) -> State:
        """Apply `step` a fixed number of times."""
        return self.scan(lambda state, _: (step(state), None), state, steps)[0]

    def when(self, needed: Array, compute: Callable[[], State], other: State) -> State:
        """Give `compute()` where `needed`, and `other` elsewhere. Skips it if it can."""

        def branch() -> Any:
            result = compute()
            if needed.ndim:
                result = self.ops.select(needed, result, other)
            return self._suspend(result)

        otherwise = self._suspend(other)
        return self._resume(self.backend.when(self.xp.any(needed), branch, otherwise))

    def known(self, scalar: Array) -> Any:
        """Read a loop's bound once, unless it is traced."""
        return scalar if self.backend.compiles else int(scalar)

    def _any(self, flags: Array | bool) -> Array | bool:
        if isinstance(flags, bool):
            return flags
        return self.ops.surely(flags) or self.xp.any(flags)

    def _suspend(self, state: State) -> tuple[State, Any]:
        return state, self.density.evaluations

    def _resume(self, carried: tuple[State, Any]) -> State:
        state, self.density.evaluations = carried
        return state
