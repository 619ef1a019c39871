"""ADVI's family N(μ, BBᵀ + D²) (Ong, Nott and Smith 2018), and the ELBO's gradient in it.

The parameters are μ, log D and C = (D⁻¹B)ᵀ, so that a draw is μ + D(ε + Cᵀz). The only
matrix solved is I + CCᵀ, of rank × rank, and nothing cancels as an entry of D nears 0.
They are packed as the rows of one `[..., 2 + rank, d]` array.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from anygauss._backend.ops import Ops
from anygauss._backend.protocol import Array
from anygauss._density.source import ValueAndGrad
from anygauss._distributions import factored
from anygauss._distributions.factored import Factored


def as_gaussian(ops: Ops, parameters: Array) -> Factored:
    """Convert finite parameters to the form that the rest of the library uses."""
    mean, scale = parameters[..., 0, :], ops.xp.exp(parameters[..., 1, :])
    return factored.from_loadings(ops, mean, scale, parameters[..., 2:, :], 1)


def marginal_sd(ops: Ops, parameters: Array) -> Array:
    """Give each coordinate's sd, `[..., d]`."""
    xp, loadings = ops.xp, parameters[..., 2:, :]
    widening = xp.sqrt(1 + xp.sum(loadings * loadings, axis=-2))
    return xp.exp(parameters[..., 1, :]) * widening


def independent(ops: Ops, rank: int, mean: Array, sd: Array) -> Array:
    """Give `[chains, d]` independent coordinates, half of whose variance is B's if it can be.

    B = 0 is a saddle.
    """
    loadings = factored.diagonal(ops, mean, sd, rank).directions
    scale = sd / ops.xp.sqrt(1 + ops.xp.sum(loadings, axis=-2))
    return _pack(ops, mean, scale, loadings)


def nearest(ops: Ops, rank: int, given: Factored) -> Array:
    """Come as near to `[chains]` Gaussians as the family allows."""
    xp, (chains, dim) = ops.xp, given.mean.shape
    loadings = ops.full((chains, rank, dim), 0.0)
    kept = min(rank, given.variances.shape[-1])
    if kept == 0:  # The mean-field Gaussian nearest to it.
        return _pack(ops, given.mean, factored.conditional_scale(ops, given), loadings)
    # The family only widens, so start from a diagonal that fits inside.
    order = xp.argsort(-given.variances, axis=-1)
    directions, variances = ops.take((given.directions, given.variances), order)
    floor = xp.ones_like(variances[:, :1])
    if variances.shape[-1] == dim:
        floor = variances[:, min(kept, dim - 1), None]
    excess = xp.maximum(variances[:, :kept] / floor - 1, 0.0)
    triangular = xp.linalg.qr(xp.sqrt(excess)[..., None] * directions[:, :kept, :])[1]
    loadings = xp.concat([triangular, loadings[:, kept:, :]], axis=-2)
    return _pack(ops, given.mean, given.scale * xp.sqrt(floor), loadings)


def _pack(ops: Ops, mean: Array, scale: Array, loadings: Array) -> Array:
    head = ops.xp.stack([mean, ops.xp.log(scale)], axis=-2)
    return ops.xp.concat([head, loadings], axis=-2)


def log_normaliser(ops: Ops, parameters: Array) -> Array:
    """Give minus the log density at the mean."""
    xp, loadings = ops.xp, parameters[..., 2:, :]
    rank, dim = loadings.shape[-2:]
    total = xp.sum(parameters[..., 1, :], axis=-1) + dim * factored.HALF_LOG_2PI
    if rank == 0:
        return total
    return total + xp.linalg.slogdet(loadings @ loadings.mT + ops.eye(rank))[1] / 2


class Estimate(NamedTuple):
    """What n draws say of the ELBO.

    Attributes:
        log_ratios: log p − log q less `log_normaliser`, `[..., n]`. It is -inf outside
            the support.
        gradient: In the packed parameters, `[..., 2 + rank, d]`. It is NaN if no draw
            was inside.
    """

    log_ratios: Array
    gradient: Array


def estimator(
    ops: Ops, rank: int, dim: int, target: Callable[[Array, Array], ValueAndGrad]
) -> Callable[[Array, Array], Estimate]:
    """Make the function from parameters and `[..., n, d + rank]` normals to an `Estimate`.

    Only the draws are differentiated, not q's density, so an exact fit has no noise
    (Roeder, Wu and Duvenaud 2017).

    Args:
        target: Gives the values and gradients at `[..., n, d]` draws, and is also told D.
    """
    xp, identity = ops.xp, ops.eye(rank)
    # This excess on its diagonal keeps I + CCᵀ regular when CCᵀ dwarfs the identity.
    excess = 1 + 4 * ops.eps * identity
    # B's upper triangle stays zero.
    # B is triangular.
    free = ops.as_float(ops.arange(rank)[:, None] <= ops.arange(dim))

    def estimate(parameters: Array, normals: Array) -> Estimate:
        scale, loadings = xp.exp(parameters[..., 1:2, :]), parameters[..., 2:, :]
        spread = pulled = normals
        if rank:
            own, shared = normals[..., :dim], normals[..., dim:]
            spread = own + shared @ loadings
            gram = excess * (loadings @ loadings.mT) + identity
            weights = ops.backend.solve_positive(gram, shared - own @ loadings.mT)
            pulled = own + weights @ loadings  # (I + CᵀC)⁻¹ spread
        found = target(parameters[..., :1, :] + scale * spread, scale)
        # The gradient of log p − log q at each draw, times D.
        residual, count = scale * found.gradient + pulled, normals.shape[-2]
        if not ops.known_finite(found.value):
            # As the ELBO is cut to the support, so is its gradient.
            inside = ops.as_float(found.value > -math.inf)[..., None]
            residual, count = residual * inside, xp.sum(inside, axis=-2, keepdims=True)
        sums = [
            xp.sum(residual, axis=-2, keepdims=True) / scale,
            xp.sum(residual * spread, axis=-2, keepdims=True),
        ]
        if rank:
            sums.append(free * (shared.mT @ residual))
        gradient = xp.concat([ops.backend.materialize(s) for s in sums], axis=-2)
        return Estimate(found.value + ops.dot(spread, pulled) / 2, gradient / count)

    return estimate
