"""Counts and flags, as Python's own where they are single and known."""

from collections.abc import Callable
from typing import Any

from anygauss._backend.protocol import Array, Backend
from anygauss._errors import Status


def plain(backend: Backend, value: Array, kind: Callable[[int], Any]) -> Any:
    """Give `kind(value)` for a concrete scalar. Batched or traced, it stays an array."""
    if isinstance(value, int):
        return kind(value)
    if value.ndim or not backend.is_concrete(value):
        return value
    return kind(backend.to_numpy(value).item())


def statuses(backend: Backend, codes: Array) -> Any:
    """Give a `Status`, or an array that can be compared with one."""
    if codes.ndim and not backend.compares_enums:
        return backend.to_numpy(codes)
    return plain(backend, codes, Status)
