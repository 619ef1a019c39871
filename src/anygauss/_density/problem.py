"""What an algorithm works with: an evaluator, random numbers and control flow."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from anygauss._backend.ops import host_ops
from anygauss._backend.protocol import Array, Shape, State, Tree
from anygauss._backend.random import Randomness, Stream
from anygauss._density.evaluator import Evaluator
from anygauss._density.ledger import Counts, Ledger
from anygauss._density.source import Source, Traits

Kernel = Callable[..., Any]
"""A pure function of `(problem, settings, *arrays)`, whose shapes follow its inputs'."""


class Problem:
    """One run of a method.

    Kernels use its loops and branches, which a backend may compile. These carry the
    ledger's counts along, so that the kernels' states need not. Drivers use Python's
    own, and call kernels through `run` or `run_from_host`.

    Attributes:
        ops: Where the kernels run.
        host: NumPy's, for drivers.
        note: What the progress bar shows.
    """

    def __init__(self, density: Evaluator, random: Randomness) -> None:
        self.density, self.random, self.ledger = density, random, density.ledger
        self.ops, self.xp, self.backend = density.ops, density.xp, density.ops.backend
        self.dim, self.batch_shape = density.dim, density.batch_shape
        self.host, self.note = host_ops(self.ops.eps > 1e-10), ""
        self._indices = itertools.count(1)

    def run(self, kernel: Kernel, settings: Hashable, *inputs: Any) -> Any:
        """Call a kernel, as one program if the backend compiles."""
        if not self.backend.compiles:
            return kernel(self, settings, *inputs)
        ledger, density = self.ledger, self.density
        static = _Program(
            kernel, settings, density.traits, self.batch_shape, ledger.eps, ledger.limit
        )
        context = (
            density.source.rows,
            self.random.seed,
            self.random.group,
            ledger.counts,
            density.turns,
        )
        result, counts, density.turns = self.backend.call(_run, static, context, inputs)
        if not self.batch_shape and self.backend.is_concrete(counts.rows):
            counts = Counts(*map(int, counts))
        ledger.counts = counts
        return result

    def run_from_host(self, kernel: Kernel, settings: Hashable, *inputs: Any) -> Any:
        """Do the same for NumPy arrays, and give NumPy arrays."""
        result = self.run(kernel, settings, *self.ops.receive(inputs, self.host))
        return self.host.receive(result, self.ops)

    def new_index(self) -> int:
        """Number a driver's call of a kernel, so that its random numbers are its own."""
        return next(self._indices)

    @cached_property
    def generator(self) -> np.random.Generator:
        """A driver's own random numbers."""
        seed = self.backend.host_seed(self.random.seed)
        return np.random.default_rng([seed, Stream.DRIVER, self.random.group])

    @contextmanager
    def reserving(self, rows: int) -> Iterator[None]:
        """Hold back so many rows of the budget, but no more than half, for later."""
        limit = self.ledger.limit
        if limit is not None:
            self.ledger.limit = limit - min(rows, limit // 2)
        try:
            yield
        finally:
            self.ledger.limit = limit

    def loop(
        self,
        keep_going: Callable[[State], Array],
        step: Callable[[State], State],
        state: State,
    ) -> State:
        """Apply `step` while any entry of `keep_going(state)` is true."""
        if not self.backend.compiles:
            return self.backend.loop(
                lambda state: self._any(keep_going(state)), step, state
            )
        return self._unpack(
            self.backend.loop(
                lambda carried: self._any(keep_going(carried[0])),
                lambda carried: self._pack(step(self._unpack(carried))),
                self._pack(state),
            )
        )

    def scan(
        self, step: Callable[[State, Any], tuple[State, Tree]], state: State, steps: int
    ) -> tuple[State, Tree]:
        """Apply `step(state, index)` `steps` times, and stack its second results."""
        if not self.backend.compiles:
            return self.backend.scan(step, state, steps)

        def counted(carried: Any, index: Any) -> tuple[Any, Tree]:
            state, output = step(self._unpack(carried), index)
            return self._pack(state), output

        carried, outputs = self.backend.scan(counted, self._pack(state), steps)
        return self._unpack(carried), outputs

    def when(self, needed: Array, compute: Callable[[], State], other: State) -> State:
        """Give `compute()` where `needed`, and `other` elsewhere. Skips it if it can."""

        def branch() -> Any:
            result = compute()
            if needed.ndim:
                result = self.ops.select(needed, result, other)
            return self._pack(result)

        otherwise = self._pack(other)
        return self._unpack(self.backend.when(self.xp.any(needed), branch, otherwise))

    def _any(self, flags: Array | bool) -> Array | bool:
        if isinstance(flags, bool) or not flags.ndim:
            return flags
        return self.ops.known_all_true(flags) or self.xp.any(flags)

    def _pack(self, state: State) -> tuple[State, Counts]:
        return state, self.ledger.counts

    def _unpack(self, carried: tuple[State, Counts]) -> State:
        state, self.ledger.counts = carried
        return state


def log_densities(problem: Problem, _: None, theta: Array) -> Array:
    """Evaluate rows: the kernel by which a driver asks for values."""
    return problem.density(theta)


class _Program(NamedTuple):
    """All of a kernel's call that is not an array."""

    kernel: Kernel
    settings: Hashable
    traits: Traits
    batch_shape: Shape
    eps: float
    limit: int | None


def _run(program: _Program, context: Any, inputs: Any) -> Any:
    rows, seed, group, counts, turns = context
    ledger = Ledger(program.eps, program.limit)
    ledger.counts = counts
    density = Evaluator(
        Source(program.traits, rows, ledger, program.batch_shape), turns
    )
    problem = Problem(density, Randomness(density.ops, seed, group))
    return (
        program.kernel(problem, program.settings, *inputs),
        ledger.counts,
        density.turns,
    )
