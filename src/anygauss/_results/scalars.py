"""Counts and flags, as Python's own where they are single and known."""

from collections.abc import Callable
from typing import Any

from anygauss._backend.protocol import Array, Backend


def plain(backend: Backend, value: Array, kind: Callable[[int], Any]) -> Any:
    """Give `kind(value)` for a concrete scalar. Batched or traced, it stays an array."""
    if isinstance(value, int):
        return kind(value)
    if value.ndim or not backend.is_concrete(value):
        return value
    return kind(backend.to_numpy(value).item())
