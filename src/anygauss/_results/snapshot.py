"""Keeping a `postprocess` as it was when the fit was made, for draws asked for later."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from types import CellType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from anygauss._backend.protocol import Array, Backend


def copied(backend: Backend, value: Any) -> Any:
    """Copy an array, so that nobody's writing changes it. Other values pass."""
    if isinstance(value, np.ndarray):
        return value.copy()
    return backend.copy(backend.detach(value)) if backend.owns(value) else value


def frozen(backend: Backend, function: Callable[..., Any]) -> Callable[..., Any]:
    """Give a plain function its own copy of the variables that it names.

    That keeps a loop's variable, or a refilled array. What it reaches through other
    objects can still change, which a `Witness` shows.
    """
    if not isinstance(function, FunctionType):
        return function
    cells = [CellType() for _ in function.__closure__ or ()]
    for cell, theirs in zip(cells, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            cell.cell_contents = copied(backend, theirs.cell_contents)
    named = function.__globals__.keys() & function.__code__.co_names
    scope = function.__globals__ | {
        name: copied(backend, function.__globals__[name]) for name in named
    }
    result = FunctionType(
        function.__code__, scope, function.__name__, function.__defaults__, tuple(cells)
    )
    result.__kwdefaults__ = function.__kwdefaults__
    return result


class Witness(NamedTuple):
    """What `postprocess` gave for some rows at the time of the fit.

    Attributes:
        leaves: The first row of each result, or `None` for one that is random.
    """

    theta: Array
    data: list[Array]
    leaves: list[np.ndarray[Any, Any] | None]

    def require_same(self, leaves: list[np.ndarray[Any, Any]]) -> None:
        """Raise `RuntimeError` unless it gives the same now."""
        if len(leaves) != len(self.leaves) or not all(
            then is None or alike(then, now)
            for then, now in zip(self.leaves, leaves, strict=True)
        ):
            raise RuntimeError(
                "postprocess no longer gives what it gave when this fit was made: something"
                " that it reads has changed. Pass that in Target(args=...) as arrays, which are"
                " copied; or use the draws that the result holds."
            )


def alike(first: np.ndarray[Any, Any], second: np.ndarray[Any, Any]) -> bool:
    """Say whether two results of one computation agree to rounding."""
    if first.dtype.kind != "f" or first.shape != second.shape:
        return np.array_equal(first, second)
    return np.allclose(
        first, second, rtol=64 * np.finfo(first.dtype).eps, atol=0, equal_nan=True
    )
