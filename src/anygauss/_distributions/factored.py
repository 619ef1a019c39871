"""Diagonal-plus-low-rank Gaussians over flat vectors. Each operation is O(kd) a row.

Functions take stacks of Gaussians, `[..., d]`, and rows for each, `[..., n, d]`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from anygauss._backend.ops import Ops
from anygauss._backend.protocol import Array

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


class Factored(NamedTuple):
    """N(m, S (I + Σⱼ (vⱼ − 1) uⱼuⱼᵀ) S).

    Attributes:
        mean: m, `[..., d]`.
        scale: The diagonal of S, `[..., d]`.
        directions: The orthonormal uⱼ, `[..., k, d]`.
        variances: The vⱼ, `[..., k]`.
    """

    mean: Array
    scale: Array
    directions: Array
    variances: Array


def diagonal(ops: Ops, mean: Array, scale: Array, rank: int = 0) -> Factored:
    """Make a Gaussian of independent coordinates, with `rank` idle directions."""
    *batch_shape, dim = mean.shape
    axes = ops.as_float(ops.arange(rank)[:, None] == ops.arange(dim))
    directions = ops.xp.broadcast_to(axes, (*batch_shape, rank, dim))
    return Factored(mean, scale, directions, ops.full((*batch_shape, rank), 1.0))


def from_square_root(ops: Ops, mean: Array, root: Array) -> Factored:
    """Make the Gaussian of `mean + z @ root`, for a finite `[..., d, d]` root."""
    scale = ops.xp.sqrt(ops.dot(root.mT, root.mT))
    _, singular, directions = ops.xp.linalg.svd(root / scale[..., None, :])
    return Factored(mean, scale, directions, ops.xp.maximum(singular, ops.eps) ** 2)


def from_loadings(
    ops: Ops, mean: Array, scale: Array, loadings: Array, power: int
) -> Factored:
    """Make the Gaussian of covariance S (I + CᵀC)^power S, for `[..., k, d]` rows C."""
    if loadings.shape[-2] == 0:
        return diagonal(ops, mean, scale)
    _, singular, directions = ops.xp.linalg.svd(loadings, full_matrices=False)
    return Factored(mean, scale, directions, (1 + singular**2) ** power)


def stretch(g: Factored, rows: Array, power: float) -> Array:
    """Multiply rows by (I + Σⱼ (vⱼ − 1) uⱼuⱼᵀ)^power."""
    if g.variances.shape[-1] == 0:
        return rows
    along, factor = rows @ g.directions.mT, g.variances[..., None, :] ** power
    if g.variances.shape[-1] == g.mean.shape[-1]:
        return (along * factor) @ g.directions  # Nothing is left over to cancel.
    return rows + (along * (factor - 1)) @ g.directions


def offsets(g: Factored, z: Array) -> Array:
    """Take standard normal rows to offsets from the mean."""
    return g.scale[..., None, :] * stretch(g, z, 0.5)


def color(g: Factored, z: Array) -> Array:
    """Take standard normal rows to the Gaussian."""
    return g.mean[..., None, :] + offsets(g, z)


def whiten(g: Factored, x: Array) -> Array:
    """Undo `color`."""
    return stretch(g, (x - g.mean[..., None, :]) / g.scale[..., None, :], -0.5)


def whiten_gradient(g: Factored, gradient: Array) -> Array:
    """Turn gradients in x into gradients in z, where x = color(z)."""
    return stretch(g, gradient * g.scale[..., None, :], 0.5)


def squared_distance(ops: Ops, g: Factored, x: Array) -> Array:
    """Give |whiten(x)|², `[..., n]`."""
    z = whiten(g, x)
    return ops.dot(z, z)


def distance_table(ops: Ops, g: Factored) -> Callable[[Array, Array], Array]:
    """Make `squared_distance` from all of a stack `[..., c]`, as a few matrix products.

    It takes `[..., s, d]` origins and `[..., s, n, d]` offsets from them, and gives
    `[..., s, c, n]`. Squares are expanded about the origins, so these must be nearby.
    """
    xp, (*batch_shape, count, rank, dim) = ops.xp, g.directions.shape
    mean, scale, directions, variances = ops.expand(g, len(batch_shape))
    axes, precision = directions / scale[..., None, :], scale**-2
    stacked = xp.reshape(axes, (*batch_shape, 1, count * rank, dim))
    weights = (1 / variances - int(rank < dim))[..., None]

    def distances(origins: Array, offsets: Array) -> Array:
        gaps, columns = origins[..., None, :] - mean, offsets.mT
        shape = (*gaps.shape[:-1], rank, columns.shape[-1])
        along = xp.reshape(stacked @ columns, shape) + ops.matvec(axes, gaps)[..., None]
        total = xp.sum(weights * along * along, axis=-2)
        if rank == dim:
            return total
        pull = precision * gaps
        plain = precision @ (columns * columns) + (2 * pull) @ columns
        return xp.maximum(total + plain + ops.dot(pull, gaps)[..., None], 0.0)

    return distances


def log_det(ops: Ops, g: Factored) -> Array:
    """Give the log determinant of the colouring map: half the covariance's."""
    xp = ops.xp
    return xp.sum(xp.log(g.scale), axis=-1) + xp.sum(xp.log(g.variances), axis=-1) / 2


def log_normaliser(ops: Ops, g: Factored) -> Array:
    """Give minus the log density at the mean."""
    return log_det(ops, g) + g.mean.shape[-1] * HALF_LOG_2PI


def variance(ops: Ops, g: Factored) -> Array:
    """Give the covariance's diagonal."""
    return g.scale**2 * _diagonal_of_power(ops, g, 1)


def conditional_scale(ops: Ops, g: Factored) -> Array:
    """Give each coordinate's sd when all the others are held still."""
    return g.scale / ops.xp.sqrt(_diagonal_of_power(ops, g, -1))


def _diagonal_of_power(ops: Ops, g: Factored, power: int) -> Array:
    xp, shares = ops.xp, g.directions**2
    inside = xp.sum(shares * g.variances[..., None] ** power, axis=-2)
    if shares.shape[-2] == shares.shape[-1]:
        return inside
    return inside + xp.maximum(1 - xp.sum(shares, axis=-2), 0.0)


def orthonormalise(ops: Ops, rows: Array) -> tuple[Array, Array]:
    """Do Gram–Schmidt on `[..., k, d]`. Also gives the length that each row added.

    Rows that add nothing are replaced, so that the result is always orthonormal.
    """
    xp = ops.xp
    basis, triangle = xp.linalg.qr(rows.mT)
    added = xp.linalg.diagonal(triangle)
    return xp.where(added[..., None] < 0, -basis.mT, basis.mT), xp.abs(added)


def with_rank(ops: Ops, g: Factored, rank: int) -> Factored:
    """Add idle directions, until there are `rank`."""
    *batch_shape, present, dim = g.directions.shape
    if present == rank:
        return g
    xp, missing = ops.xp, (*batch_shape, rank - present)
    padded = xp.concat([g.directions, ops.full((*missing, dim), 0.0)], axis=-2)
    return g._replace(
        directions=orthonormalise(ops, padded)[0],
        variances=xp.concat([g.variances, ops.full(missing, 1.0)], axis=-1),
    )
