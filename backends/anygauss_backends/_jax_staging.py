"""A user's function as JAX sees it now: a trace, and the constants that it reads.

`jax.jit` knows a function by its identity, and bakes in whatever else it reads, so it
goes stale when that data changes. Here each call of a method traces anew. The trace's
constants become arguments, and its operations become the key of the compiled program.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np
from jax.custom_batching import sequential_vmap
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, jaxprs_in_params

_trace_numbers = itertools.count()


class Program:
    """A trace without its constants. Two are equal if they compute the same thing.

    Attributes:
        primitives: The names of its operations.
    """

    def __init__(self, jaxpr: Jaxpr, results: Any) -> None:
        self.jaxpr, self.results = jaxpr, results
        self.primitives = {equation.primitive.name for equation in _equations(jaxpr)}
        self._key = _token((_describe(jaxpr), results))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self._key is other._key

    def __hash__(self) -> int:
        return id(self._key)

    def bytes_made(self) -> int:
        """Add up the arrays that depend on the first argument."""
        varying, total = {self.jaxpr.invars[0]}, 0
        for equation in self.jaxpr.eqns:
            if any(v in varying for v in equation.invars if not isinstance(v, Literal)):
                varying.update(equation.outvars)
                inner = [_equations(j) for j in jaxprs_in_params(equation.params)]
                for each in (equation, *(e for equations in inner for e in equations)):
                    total += sum(_bytes(v.aval) for v in each.outvars)
        return total


@jax.tree_util.register_pytree_node_class
class Staged:
    """A callable tree, whose leaves are the constants."""

    def __init__(self, program: Program, constants: Any) -> None:
        self.program, self.constants = program, constants

    def __call__(self, *inputs: Any) -> Any:
        run = partial(jax.core.eval_jaxpr, self.program.jaxpr, self.constants)
        if any("callback" in name for name in self.program.primitives):
            # A callback takes only the shapes it was traced at.
            run = sequential_vmap(run)
        return self.program.results.unflatten(run(*jax.tree.leaves(inputs)))

    def tree_flatten(self) -> tuple[Any, Program]:
        return self.constants, self.program

    @classmethod
    def tree_unflatten(cls, program: Program, constants: Any) -> Staged:
        return cls(program, constants)


def stage(function: Callable[..., Any], *examples: Any) -> Staged:
    """Trace a function of arrays that returns arrays."""
    # A new label keeps JAX from reusing the traces of inner functions. A context of our own
    # would too, but making one has every function that the user has compiled compile again.
    with set_xla_metadata(anygauss_trace=next(_trace_numbers)):
        closed, shapes = jax.make_jaxpr(partial(function), return_shape=True)(*examples)
    # While JAX's own float32 copy of a NumPy array lives, new traces are given it too,
    # whatever the array holds by then. So only copies of those copies are kept.
    constants = [
        jax.device_put(np.array(c)) if isinstance(c, np.ndarray) else c
        for c in closed.consts
    ]
    return Staged(Program(closed.jaxpr, jax.tree.structure(shapes)), constants)


@lru_cache(maxsize=256)
def _token(description: Hashable) -> object:
    """Give equal descriptions one object, which is quick to compare."""
    return object()


def _describe(value: Any) -> Hashable:
    """Describe a trace, or a parameter of one of its operations, by value."""
    if isinstance(value, Jaxpr):
        return _describe_jaxpr(value)
    if isinstance(value, ClosedJaxpr):
        return _describe(value.jaxpr), _describe(value.consts)
    if isinstance(value, tuple | list):
        return tuple(map(_describe, value))
    if isinstance(value, np.ndarray | np.generic | float):
        array = np.asarray(value)
        return array.shape, array.dtype, array.tobytes()
    return value if isinstance(value, Hashable) else object()


def _describe_jaxpr(jaxpr: Jaxpr) -> Hashable:
    numbers: dict[Any, int] = {}

    def name(variable: Any) -> Hashable:
        if isinstance(variable, Literal):
            return _describe(variable.val), variable.aval
        return numbers.setdefault(variable, len(numbers)), variable.aval

    parts: list[Hashable] = [
        *map(name, jaxpr.constvars),
        None,
        *map(name, jaxpr.invars),
    ]
    for equation in jaxpr.eqns:
        parameters = equation.params
        if "call_jaxpr" in parameters:
            # The rest are rules of differentiation. A gradient is staged as its own trace.
            parameters = {"call_jaxpr": parameters["call_jaxpr"]}
        variables = tuple(map(name, (*equation.invars, *equation.outvars)))
        parts.append((equation.primitive, _describe([*parameters.items()]), variables))
    return *parts, *map(name, jaxpr.outvars)


def _equations(jaxpr: Jaxpr) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from _equations(inner)


def _bytes(aval: Any) -> int:
    return math.prod(aval.shape) * aval.dtype.itemsize if hasattr(aval, "dtype") else 0
