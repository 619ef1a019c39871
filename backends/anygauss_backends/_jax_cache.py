"""A bounded cache of compiled JAX programs that never serves a stale one.

`jax.jit` knows a function by its identity, and bakes in whatever else it reads. Here
the key holds all that the function can reach, so changed data compiles anew, and a
fresh closure over the same data does not.
"""

import zlib
from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from jax.extend.core import find_top_trace

from anygauss.backend import Identity, reachable

MOST_PROGRAMS = 32
"""Programs kept that hold users' functions, and with them their data."""

# LLVM's highest level adds up to a third to the compilation, and little to the speed.
_OPTIONS: dict[str, Any] = {"xla_backend_optimization_level": 2}
if jax.__version_info__ < (0, 11):
    # Here the newer emitters take twice as long to compile the same code, and this
    # pass removes `materialize`'s barriers before they can stop any fusion.
    _OPTIONS["xla_cpu_use_fusion_emitters"] = False
    _OPTIONS["xla_disable_hlo_passes"] = "cse_barrier_expander"


def call(function: Callable[..., Any], static: Hashable, *inputs: Any) -> Any:
    """Compute `function(static, *inputs)`, tracing the arrays and floats in `inputs`."""
    leaves, structure = jax.tree.flatten(inputs)
    data = [leaf if _is_data(leaf) else None for leaf in leaves]
    held = [None if _is_data(leaf) else leaf for leaf in leaves]

    def program(data: list[Any]) -> Any:
        merged = [h if d is None else d for d, h in zip(data, held, strict=True)]
        return function(static, *jax.tree.unflatten(structure, merged))

    # JAX takes compiler options only outside the caller's own transformations.
    outermost = type(find_top_trace(())).__name__ == "EvalTrace"
    options = _OPTIONS if outermost and jax.default_backend() == "cpu" else None
    shapes = outermost, *(_signature(leaf) for leaf in data)
    if all(leaf is None for leaf in held):
        slot = _library_slot((function, static, structure, shapes))
        slot[:] = slot or [jax.jit(program, compiler_options=options)]
        return slot[0](data)

    def slot_now() -> list[Any]:
        contents = tuple(map(_token, reachable([held, list(_node_data(structure))])))
        if _TRACED in contents:
            return []  # It belongs to the caller's trace, and must not outlive that.
        return _user_slot((function, static, shapes, contents))

    if slot := slot_now():
        return slot[0](data)
    compiled = jax.jit(program, compiler_options=options)
    result = compiled(data)
    # Tracing may itself change what the function reaches, by a cache or a counter.
    slot_now()[:] = [compiled]
    return result


_TRACED = object()


def _is_data(leaf: object) -> bool:
    if isinstance(leaf, np.ndarray):
        return leaf.dtype.kind in "biufc"
    return isinstance(leaf, jax.Array | float | np.floating)


def _signature(leaf: Any) -> Hashable:
    return getattr(leaf, "shape", None), getattr(leaf, "dtype", None)


def _token(value: Any) -> Hashable:
    if isinstance(value, tuple):
        return value
    if isinstance(value, jax.core.Tracer):
        return _TRACED
    if isinstance(value, jax.Array):
        return Identity(value)
    host = np.ascontiguousarray(value.detach() if hasattr(value, "detach") else value)
    return value.shape, host.dtype.str, zlib.crc32(host.tobytes())


def _node_data(structure: Any) -> Iterator[Any]:
    """Describe a tree's nodes, with their static fields, which may be functions."""
    children = structure.children()
    node = structure.node_data()
    if node is None:
        yield None
    else:
        yield from (len(children), *node)
    for child in children:
        yield from _node_data(child)


@lru_cache(maxsize=MOST_PROGRAMS)
def _user_slot(key: Hashable) -> list[Any]:
    return []


@lru_cache(maxsize=256)
def _library_slot(key: Hashable) -> list[Any]:
    return []
