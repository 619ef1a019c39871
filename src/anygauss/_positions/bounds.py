"""The constraints that bound each element. All take leading axes, on any backend."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from anygauss._backend.ops import Ops, ops_of
from anygauss._backend.protocol import Array
from anygauss._backend.registry import backend_of, is_array
from anygauss._positions.constraints import BuiltIn, Real, real
from anygauss._positions.layout import broadcasts


@dataclass(frozen=True, eq=False)
class OneSided(BuiltIn):
    """x = bound + side · exp(u), where `side` is 1 or -1."""

    bound: Any
    side: int

    @property
    def requirement(self) -> str:  # type: ignore[override]
        return f"{'greater' if self.side > 0 else 'less'} than {self.bound}"

    def forward(self, u: Array) -> tuple[Array, Array]:
        ops = ops_of(u)
        bound, gap = _bound(ops, self.bound, u), ops.xp.exp(u)
        return bound + gap if self.side > 0 else bound - gap, u

    def inverse(self, x: Array) -> Array:
        ops = ops_of(x)
        return ops.xp.log(self.side * (x - _bound(ops, self.bound, x)))

    def pullback(self, u: Array, gradient: Array) -> Array:
        return self.side * gradient * ops_of(u).xp.exp(u)

    def log_jacobian_gradient(self, u: Array) -> Array:
        return ops_of(u).xp.ones_like(u)


@dataclass(frozen=True, eq=False)
class Interval(BuiltIn):
    """x = low + (high - low) · logistic(u)."""

    low: Any
    high: Any

    @property
    def requirement(self) -> str:  # type: ignore[override]
        return f"strictly between {self.low} and {self.high}"

    def forward(self, u: Array) -> tuple[Array, Array]:
        ops = ops_of(u)
        xp, low, high = ops.xp, _bound(ops, self.low, u), _bound(ops, self.high, u)
        zero, width = xp.zeros_like(u), high - low
        log_below, log_above = -xp.logaddexp(zero, -u), -xp.logaddexp(zero, u)
        # Measure from the nearer end, whose digits would otherwise cancel.
        x = xp.where(
            u < 0, low + width * xp.exp(log_below), high - width * xp.exp(log_above)
        )
        log_width = math.log(width) if isinstance(width, float) else xp.log(width)
        return x, log_width + log_below + log_above

    def inverse(self, x: Array) -> Array:
        ops = ops_of(x)
        low, high = _bound(ops, self.low, x), _bound(ops, self.high, x)
        return ops.xp.log(x - low) - ops.xp.log(high - x)

    def pullback(self, u: Array, gradient: Array) -> Array:
        return gradient * ops_of(u).xp.exp(self.forward(u)[1])

    def log_jacobian_gradient(self, u: Array) -> Array:
        return -ops_of(u).xp.tanh(u / 2)


@dataclass(frozen=True, eq=False)
class MixedBounds(BuiltIn):
    """Bounds of which some are infinite. Each element gets the map that suits it."""

    low: Any
    high: Any

    @property
    def requirement(self) -> str:  # type: ignore[override]
        return f"strictly between {self.low} and {self.high}"

    def forward(self, u: Array) -> tuple[Array, Array]:
        x = self._each(u, lambda part, u: part.forward(u)[0])
        return x, self._each(u, lambda part, u: part.forward(u)[1])

    def inverse(self, x: Array) -> Array:
        return self._each(x, lambda part, x: part.inverse(x))

    def pullback(self, u: Array, gradient: Array) -> Array:
        return self._each(u, lambda part, u: part.pullback(u, gradient))

    def log_jacobian_gradient(self, u: Array) -> Array:
        return self._each(u, lambda part, u: part.log_jacobian_gradient(u))

    def _each(self, leaf: Array, apply: Any) -> Array:
        """Give `apply(constraint, leaf)`, with each element's own constraint."""
        ops, below, above = ops_of(leaf), np.isfinite(self.low), np.isfinite(self.high)
        low, high = np.where(below, self.low, 0.0), np.where(above, self.high, 1.0)
        result = apply(real, leaf)
        for kind, part in (
            (below & ~above, OneSided(low, 1)),
            (above & ~below, OneSided(high, -1)),
            (below & above, Interval(low, np.where(below & above, high, low + 1))),
        ):
            # The other elements are kept out, lest they overflow and spoil a gradient.
            mask = _bound(ops, kind, leaf) > 0
            own = apply(part, ops.xp.where(mask, leaf, 0.5))
            result = ops.xp.where(mask, own, result)
        return result


@dataclass(frozen=True, eq=False)
class Periodic(BuiltIn):
    """x = u, wrapped into one turn.

    The density in u repeats for ever, so the evaluator confines it to one turn.
    """

    low: Any
    high: Any

    def forward(self, u: Array) -> tuple[Array, Array]:
        ops = ops_of(u)
        xp, low, high = ops.xp, _bound(ops, self.low, u), _bound(ops, self.high, u)
        wrapped = u - (high - low) * xp.floor((u - low) / (high - low))
        return ops.clip(wrapped, low, high), xp.zeros_like(u)

    def inverse(self, x: Array) -> Array:
        return self.forward(x)[0]

    def pullback(self, u: Array, gradient: Array) -> Array:
        return gradient

    def log_jacobian_gradient(self, u: Array) -> Array:
        return ops_of(u).xp.zeros_like(u)


positive = OneSided(0.0, 1)


def greater_than(low: Any) -> OneSided:
    """Keep a leaf above `low`, a finite number or an array that broadcasts to it."""
    return OneSided(_finite_bound("low", low), 1)


def less_than(high: Any) -> OneSided:
    """Keep a leaf below `high`, a finite number or an array that broadcasts to it."""
    return OneSided(_finite_bound("high", high), -1)


def interval(low: Any, high: Any) -> Interval | MixedBounds | OneSided | Real:
    """Keep a leaf between two numbers or arrays. Any element of either may be infinite.

    Raises `ValueError` unless `low < high` throughout.
    """
    low, high = _read_ends("interval", low, high)
    # A bound that is being traced is taken to be finite.
    known = [0.0 if end is None else end for end in map(_on_host, (low, high))]
    below, above = map(np.isfinite, known)
    if below.all() and above.all():
        return Interval(low, high)
    if not above.any() and below.all():
        return OneSided(low, 1)
    if not below.any() and above.all():
        return OneSided(high, -1)
    if not (below.any() or above.any()):
        return real
    return MixedBounds(*np.broadcast_arrays(*(_on_host(end) for end in (low, high))))


def periodic(low: Any, high: Any) -> Periodic:
    """Mark a leaf as an angle or a phase, whose one turn runs from `low` to `high`.

    Both are finite numbers, or arrays that broadcast to the leaf. A start outside the
    turn is wrapped into it. Raises `ValueError` unless `low < high` throughout.
    """
    low, high = _finite_bound("low", low), _finite_bound("high", high)
    return Periodic(*_read_ends("periodic", low, high))


def _read_ends(name: str, low: Any, high: Any) -> tuple[Any, Any]:
    low, high = _read_bound("low", low), _read_bound("high", high)
    shapes = [tuple(getattr(bound, "shape", ())) for bound in (low, high)]
    if not broadcasts(*shapes):
        raise ValueError(f"low and high have shapes {shapes}, which do not broadcast")
    known = _on_host(low), _on_host(high)
    if all(end is not None for end in known) and not np.all(known[0] < known[1]):
        raise ValueError(f"{name} needs low < high, got {low} and {high}")
    return low, high


def _on_host(bound: Any) -> Any:
    if not is_array(bound):
        return bound
    backend = backend_of(bound)
    return backend.to_numpy(bound) if backend.is_concrete(bound) else None


def _read_bound(name: str, bound: Any) -> Any:
    if isinstance(bound, np.ndarray | np.generic) or not is_array(bound):
        try:
            bound = np.array(bound, dtype=float)
        except (TypeError, ValueError):
            raise TypeError(
                f"{name} must be a number or an array, got {bound!r}"
            ) from None
        bound = bound if bound.ndim else float(bound)
    return bound


def _finite_bound(name: str, bound: Any) -> Any:
    bound = _read_bound(name, bound)
    known = _on_host(bound)
    if known is not None and not np.all(np.isfinite(known)):
        raise ValueError(f"{name} must be finite, got {bound}")
    return bound


def _bound(ops: Ops, bound: Any, leaf: Array) -> Any:
    if isinstance(bound, float):
        return bound
    shape = tuple(leaf.shape)
    if np.broadcast_shapes(tuple(bound.shape), shape) != shape:
        raise ValueError(f"a bound of shape {tuple(bound.shape)} does not fit {shape}")
    return ops.array(bound)
