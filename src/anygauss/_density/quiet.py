"""Keeping a density's warnings from the user while it is tried far from the posterior."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

_exploring = ContextVar("exploring", default=False)


class _WhileExploring(type):
    """A category that takes in every warning, but only in a thread that explores."""

    def __subclasscheck__(cls, category: type) -> bool:
        return _exploring.get()


_FILTER = "ignore", None, _WhileExploring("Exploring", (Warning,), {}), None, 0


@contextmanager
def quietly() -> Iterator[None]:
    """Ignore this thread's warnings. `catch_warnings` would disturb other threads."""
    filters: Any = warnings.filters
    filters.insert(0, _FILTER)
    token = _exploring.set(True)
    try:
        yield
    finally:
        _exploring.reset(token)
        with suppress(ValueError):  # The density may have reset the filters.
            filters.remove(_FILTER)
