"""What a constraint is, and those on vectors and matrices. All take leading axes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from anygauss._backend.ops import Ops, ops_of
from anygauss._backend.protocol import Array


class Constraint(Protocol):
    """A smooth, one-to-one map from unconstrained coordinates `u` to values `x`.

    One of your own sees one position's leaf at a time. It may also define
    `pullback(u, gradient)`, which carries a gradient in `x` back to `u`; without it,
    and without autodiff, `forward` is differenced.
    """

    def forward(self, u: Array) -> tuple[Array, Array]:
        """Give `x`, and the log Jacobian: a scalar, or terms that will be summed."""

    def inverse(self, x: Array) -> Array:
        """Give `u`, whose shape may differ from that of `x`."""


@dataclass(frozen=True)
class BuiltIn:
    """A constraint that acts on the last `axes` axes, and maps over the others.

    Its log Jacobian has one entry for each index of those other axes.
    """

    axes = 0
    requirement = "finite"


@dataclass(frozen=True, eq=False)
class Fixed:
    """Marks a leaf as no parameter."""

    value: Any


@dataclass(frozen=True)
class Real(BuiltIn):
    """No constraint."""

    def forward(self, u: Array) -> tuple[Array, Array]:
        return u, ops_of(u).xp.zeros_like(u)

    def inverse(self, x: Array) -> Array:
        return x

    def pullback(self, u: Array, gradient: Array) -> Array:
        return gradient

    def log_jacobian_gradient(self, u: Array) -> Array:
        return ops_of(u).xp.zeros_like(u)


@dataclass(frozen=True)
class Ordered(BuiltIn):
    """Increasing along the last axis, by gaps of exp(u); from 0 if `positive`."""

    positive: bool
    axes = 1

    @property
    def requirement(self) -> str:  # type: ignore[override]
        return "positive and " * self.positive + "strictly increasing"

    def forward(self, u: Array) -> tuple[Array, Array]:
        xp, (free, logs) = ops_of(u).xp, self._parts(u)
        gaps = xp.concat([free, xp.exp(logs)], axis=-1)
        return xp.cumulative_sum(gaps, axis=-1), xp.sum(logs, axis=-1)

    def inverse(self, x: Array) -> Array:
        xp = ops_of(x).xp
        gaps = xp.concat([x[..., :1], x[..., 1:] - x[..., :-1]], axis=-1)
        free, positive = self._parts(gaps)
        return xp.concat([free, xp.log(positive)], axis=-1)

    def pullback(self, u: Array, gradient: Array) -> Array:
        xp, (free, logs) = ops_of(u).xp, self._parts(u)
        later = xp.cumulative_sum(xp.flip(gradient, axis=-1), axis=-1)
        slopes = xp.concat([xp.ones_like(free), xp.exp(logs)], axis=-1)
        return slopes * xp.flip(later, axis=-1)

    def log_jacobian_gradient(self, u: Array) -> Array:
        xp, (free, logs) = ops_of(u).xp, self._parts(u)
        return xp.concat([xp.zeros_like(free), xp.ones_like(logs)], axis=-1)

    def _parts(self, u: Array) -> tuple[Array, Array]:
        first = 0 if self.positive else 1
        return u[..., :first], u[..., first:]


@dataclass(frozen=True)
class ZeroSum(BuiltIn):
    """Sums to 0 along the last axis. The map is an isometry, so its log Jacobian is 0."""

    axes = 1
    requirement = "a vector that sums to 0"

    def forward(self, u: Array) -> tuple[Array, Array]:
        xp, size = ops_of(u).xp, u.shape[-1] + 1
        # Reflect (u, 0) so that the last axis becomes the direction of all ones.
        last = -xp.sum(u, axis=-1, keepdims=True) / math.sqrt(size)
        x = xp.concat([u + last / (1 + math.sqrt(size)), last], axis=-1)
        return x, xp.zeros_like(last[..., 0])

    def inverse(self, x: Array) -> Array:
        xp, root, head = ops_of(x).xp, math.sqrt(x.shape[-1]), x[..., :-1]
        total = xp.sum(head, axis=-1, keepdims=True)
        return head - (total / (1 + root) + x[..., -1:]) / root

    def pullback(self, u: Array, gradient: Array) -> Array:
        return self.inverse(gradient)  # An isometry's inverse is its transpose.

    def log_jacobian_gradient(self, u: Array) -> Array:
        return ops_of(u).xp.zeros_like(u)


@dataclass(frozen=True)
class Simplex(BuiltIn):
    """The softmax of a zero-sum vector. The Jacobian is of all entries but the last."""

    axes = 1
    requirement = "a vector of positive numbers that sum to 1"

    def forward(self, u: Array) -> tuple[Array, Array]:
        ops, logits = ops_of(u), zero_sum.forward(u)[0]
        xp = ops.xp
        logs = logits - ops.logsumexp(logits)[..., None]
        return xp.exp(logs), xp.sum(logs, axis=-1) + math.log(logs.shape[-1]) / 2

    def inverse(self, x: Array) -> Array:
        return zero_sum.inverse(ops_of(x).xp.log(x))

    def pullback(self, u: Array, gradient: Array) -> Array:
        x = self.forward(u)[0]
        return zero_sum.inverse(x * (gradient - ops_of(u).dot(x, gradient)[..., None]))

    def log_jacobian_gradient(self, u: Array) -> Array:
        x = self.forward(u)[0]
        return -x.shape[-1] * zero_sum.inverse(x)


@dataclass(frozen=True)
class CorrelationCholesky(BuiltIn):
    """A correlation matrix's Cholesky factor: rows (u, 1), scaled to unit length.

    The Jacobian is of the entries below the diagonal.
    """

    axes = 2
    requirement = "lower triangular, with a positive diagonal and rows of length 1"

    def forward(self, u: Array) -> tuple[Array, Array]:
        ops = ops_of(u)
        xp, size = ops.xp, _side(u.shape[-1]) + 1
        # sinh gives the tails in u an exponential decay.
        rows = _fill_triangle(ops, xp.sinh(u), size, -1) + ops.eye(size)
        squares = ops.dot(rows, rows)
        log_cosh = xp.logaddexp(u, -u) - math.log(2)
        shrinkage = ops.dot(xp.log(squares), ops.as_float(ops.arange(size)) / 2 + 1)
        return rows / xp.sqrt(squares)[..., None], xp.sum(log_cosh, axis=-1) - shrinkage

    def inverse(self, x: Array) -> Array:
        ops = ops_of(x)
        diagonal = ops.xp.linalg.diagonal(_square(x))
        return ops.xp.asinh(_read_triangle(ops, x / diagonal[..., None], -1))


@dataclass(frozen=True)
class PositiveDefinite(BuiltIn):
    """LLᵀ, where u holds L's lower triangle with the logs of its diagonal.

    The Jacobian is of the matrix's lower triangle.
    """

    axes = 2
    requirement = "symmetric and positive definite"

    def forward(self, u: Array) -> tuple[Array, Array]:
        ops = ops_of(u)
        xp, size = ops.xp, _side(u.shape[-1])
        entries = _fill_triangle(ops, u, size, 0)
        logs = xp.linalg.diagonal(entries)
        factor = xp.where(ops.eye(size) > 0, xp.exp(logs)[..., None], entries)
        powers = size + 1 - ops.as_float(ops.arange(size))
        return factor @ factor.mT, ops.dot(logs, powers) + size * math.log(2)

    def inverse(self, x: Array) -> Array:
        ops = ops_of(x)
        xp, square = ops.xp, _square(x)
        try:
            factor = xp.linalg.cholesky(square)
        except ops.backend.support_errors:  # Other libraries give NaN themselves.
            factor = xp.full_like(x, math.nan)
        logs = xp.log(xp.linalg.diagonal(factor))
        entries = xp.where(ops.eye(x.shape[-1]) > 0, logs[..., None], factor)
        return _read_triangle(ops, entries, 0)


real = Real()
ordered = Ordered(positive=False)
positive_ordered = Ordered(positive=True)
simplex = Simplex()
zero_sum = ZeroSum()
correlation_cholesky = CorrelationCholesky()
positive_definite = PositiveDefinite()


def fixed(value: Any) -> Fixed:
    """Hold a leaf at `value`. The mark may stand in `constraints` or in `init`."""
    return Fixed(value)


def _square(x: Array) -> Array:
    if x.shape[-1] != x.shape[-2]:
        raise ValueError(f"a matrix must be square, got shape {tuple(x.shape)}")
    return x


def _side(entries: int) -> int:
    """Give the side of the triangle that has this many entries."""
    side = math.isqrt(2 * entries)
    if side * (side + 1) != 2 * entries:
        raise ValueError(f"{entries} coordinates do not fill a triangle")
    return side


def _fill_triangle(ops: Ops, entries: Array, size: int, diagonal: int) -> Array:
    xp, batch_shape, total = ops.xp, entries.shape[:-1], entries.shape[-1]
    # The indices are made on the device, since an upload would wait for it.
    columns = ops.arange(size)
    last = columns[:, None] + diagonal  # Each row's last column in the triangle.
    source = xp.where(columns <= last, last * (last + 1) // 2 + columns, total)
    padded = xp.concat([entries, ops.full((*batch_shape, 1), 0.0)], axis=-1)
    filled = xp.take(padded, xp.reshape(source, (-1,)), axis=-1)
    return xp.reshape(filled, (*batch_shape, size, size))


def _read_triangle(ops: Ops, matrix: Array, diagonal: int) -> Array:
    size = matrix.shape[-1]
    rows, columns = np.tril_indices(size, diagonal)
    flat = ops.xp.reshape(matrix, (*matrix.shape[:-2], size * size))
    return ops.xp.take(flat, ops.integers(rows * size + columns), axis=-1)
