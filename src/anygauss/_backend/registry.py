"""Finding the backend for a name or an array."""

import sys
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from anygauss._backend.protocol import Backend, Tree
from anygauss._errors import import_extra

BUILT_IN = ("numpy", "jax", "torch", "cupy")
ENTRY_POINT_GROUP = "anygauss.backends"

_registered: dict[str, Backend] = {}


def register_backend(backend: Backend) -> None:
    """Make a backend known without an entry point, as a script or a test may want."""
    _registered[backend.name] = backend


def get_backend(backend: str | Backend) -> Backend:
    """Give the backend of this name. Raises `ValueError` if there is none."""
    if isinstance(backend, Backend):
        return backend
    if not isinstance(backend, str):
        raise TypeError(f"backend must be a name, such as 'torch', got {backend!r}")
    if backend in _registered:
        return _registered[backend]
    if backend in BUILT_IN:
        return _built_in(backend)
    for plugin in _plugins():
        if plugin.name == backend:
            return plugin
    names = [*BUILT_IN, *_registered, *(plugin.name for plugin in _plugins())]
    raise ValueError(f"backend must be one of {names}, got {backend!r}")


def is_array(value: object) -> bool:
    """Say whether `value` is an array, of whichever library."""
    kind = type(value)
    return hasattr(kind, "__dlpack__") or hasattr(kind, "__array_namespace__")


def backend_of(array: Any) -> Backend:
    """Give the backend that owns an array. Raises `TypeError` if none does."""
    if type(array) is np.ndarray and not _registered:  # Constraints ask at every call.
        return _built_in("numpy")
    for backend in _in_use():
        if backend.owns(array):
            return backend
    for backend in _plugins():
        if backend.owns(array):
            return backend
    kind = type(array)
    raise TypeError(f"no backend handles {kind.__module__}.{kind.__name__}")


def arrays_in(tree: Tree) -> Iterator[Any]:
    """Yield a tree's arrays, also from nodes that only some backend can open."""
    for leaf in _built_in("numpy").flatten(tree)[0]:
        if is_array(leaf):
            yield leaf
        elif leaf is not None and not isinstance(leaf, int | float | str):
            for backend in _in_use():
                yield from filter(is_array, backend.flatten(leaf)[0])


def _in_use() -> Iterator[Backend]:
    # An array cannot come from a library that nobody has imported.
    yield from _registered.values()
    yield from (_built_in(name) for name in BUILT_IN if sys.modules.get(name))


@cache
def _built_in(name: str) -> Backend:
    import_extra(name, name)
    return import_module(f"anygauss_backends.{name}").backend


@cache
def _plugins() -> tuple[Backend, ...]:
    from importlib.metadata import entry_points  # Slow to import, and seldom needed.

    return tuple(entry.load() for entry in entry_points(group=ENTRY_POINT_GROUP))
