"""Small JAX programs that run a few times, and so should compile fast."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import jax
import numpy as np

_QUICKLY = {"xla_backend_optimization_level": 0}


class Program:
    """A function as it is now: traced once, with its own copy of all that it reads.

    It takes inputs of the shapes of `example`.
    """

    def __init__(self, function: Callable[[Any], Any], example: Any) -> None:
        traced, outputs = jax.make_jaxpr(function, return_shape=True)(example)
        self._jaxpr, self._outputs = traced.jaxpr, jax.tree.structure(outputs)
        self._constants = [
            x if isinstance(x, jax.Array) else np.array(x) for x in traced.consts
        ]
        self._example = example

    @property
    def is_concrete(self) -> bool:
        """Whether it reads nothing that belongs to the caller's `jax.jit`."""
        inputs = jax.tree.leaves((self._constants, self._example))
        return not any(isinstance(x, jax.core.Tracer) for x in inputs)

    def __call__(self, inputs: Any) -> Any:
        """Run it on one input."""
        run = self._compiled if self.is_concrete else self._evaluate
        return run(self._constants, inputs)

    def over_rows(self, select: Callable[[Any], Any], rows: Any) -> Any:
        """Stack `select(outputs)` for each row of the inputs, one row at a time."""

        def loop(constants: list[Any], rows: Any) -> Any:
            return jax.lax.map(lambda row: select(self._evaluate(constants, row)), rows)

        return jax.jit(loop)(self._constants, rows)

    @cached_property
    def _compiled(self) -> Any:
        lowered = jax.jit(self._evaluate).lower(self._constants, self._example)
        return lowered.compile(_QUICKLY)

    def _evaluate(self, constants: list[Any], inputs: Any) -> Any:
        leaves = jax.core.eval_jaxpr(self._jaxpr, constants, *jax.tree.leaves(inputs))
        return self._outputs.unflatten(leaves)
