"""Checks of the plain numbers that public functions take."""

import math
import operator
from numbers import Real
from typing import Any


def count(name: str, value: Any, minimum: int = 1) -> int:
    """Return `value` as an int. Whole floats, such as `1e4`, are accepted."""
    if isinstance(value, bool) or not isinstance(value, Real) or value % 1 != 0:
        raise TypeError(f"{name} must be a whole number, got {value!r}")
    if value < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {value!r}")
    return int(float(value))


def magnitude(name: str, value: Any, *, zero: bool = False) -> float:
    """Return `value` as a finite, positive float, or zero if that is allowed."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not math.isfinite(value) or value < 0 or (value == 0 and not zero):
        bound = "at least 0" if zero else "positive"
        raise ValueError(f"{name} must be finite and {bound}, got {value!r}")
    return float(value)


def index(value: Any, length: int) -> int:
    """Return an index among `length` as an int. It may be negative, or a 0-d array."""
    if getattr(value, "shape", None) == () and float(value).is_integer():
        value = int(value)
    return range(length)[operator.index(value)]
