"""Pareto-smoothed importance sampling (Vehtari et al. 2024), along the last axis."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from anygauss import _arguments
from anygauss._backend.ops import Ops, ops_for, ops_of
from anygauss._backend.protocol import Array
from anygauss._backend.registry import backend_of, is_array
from anygauss._errors import NoApproximationError


class PSIS(NamedTuple):
    """Smoothed weights, and what they say of the proposal.

    Attributes:
        log_weights: Smoothed and normalised, `[..., n]`.
        pareto_k: The tail's shape, k̂. It is +inf where it cannot be estimated, and -inf
            where the weights are equal to rounding.
        ess: The effective sample size.
        threshold: The k̂ up to which n draws can be trusted.
        reliable: Whether k̂ is under it.
    """

    log_weights: Array
    pareto_k: Array
    ess: Array
    threshold: float
    reliable: Array


class Smoothed(NamedTuple):
    """`PSIS`'s arrays, as the algorithms carry them."""

    log_weights: Array
    pareto_k: Array
    ess: Array
    reliable: Array


class _NoWeightError(NoApproximationError, ValueError):
    """No draw has positive weight: a failed fit, and also a bad argument."""


def psis(log_weights: Any, *, r_eff: Any = 1.0) -> PSIS:
    """Smooth `[..., n]` log importance ratios, and estimate their tail's shape.

    Args:
        log_weights: The raw log ratios, up to a constant. -inf is a weight of zero.
        r_eff: The draws' relative efficiency: 1 for independent draws. One number, or one
            for each row.

    Raises:
        ValueError: If a weight is NaN or +inf, or a row has no positive weight.
    """
    ops, log_weights = read_log_weights(log_weights)
    with ops.backend.scope(ops.device):
        if np.ndim(r_eff) == 0:
            r_eff = _arguments.magnitude(
                "r_eff", float(r_eff) if is_array(r_eff) else r_eff
            )
            length = tail_length(log_weights.shape[-1], r_eff)
            result = ops.backend.call(_program, (ops, length), log_weights)
        else:
            result, r_eff = _by_efficiency(ops, log_weights, r_eff), ops.array(r_eff)
        if not isinstance(r_eff, float) or r_eff != 1:
            result = result._replace(ess=result.ess * r_eff)
    return PSIS(threshold=threshold(log_weights.shape[-1]), **result._asdict())


def _by_efficiency(ops: Ops, log_weights: Array, r_eff: Any) -> Smoothed:
    """Smooth rows that each have an efficiency. Those whose tails are as long go together."""
    xp, (*rows, draws) = ops.xp, log_weights.shape
    r_eff = np.asarray(
        backend_of(r_eff).to_numpy(r_eff) if is_array(r_eff) else r_eff, float
    )
    if r_eff.shape != tuple(rows):
        raise ValueError(
            f"r_eff must be a number, or have shape {tuple(rows)}; got {r_eff.shape}"
        )
    lengths = np.array(
        [tail_length(draws, _arguments.magnitude("r_eff", r)) for r in r_eff.flat]
    )
    flat, parts = xp.reshape(log_weights, (-1, draws)), []
    for length in np.unique(lengths).tolist():
        chosen = ops.take(flat, ops.integers(np.flatnonzero(lengths == length)))
        parts.append(ops.backend.call(_program, (ops, length), chosen))
    back = np.argsort(np.argsort(lengths, kind="stable"))
    joined = ops.take(ops.join(parts, 0), ops.integers(back))
    return Smoothed(*(xp.reshape(x, (*rows, *x.shape[1:])) for x in joined))


def read_log_weights(values: Any) -> tuple[Ops, Array]:
    """Convert a user's log weights to a float array, and check them."""
    values = values if is_array(values) else np.asarray(values, dtype=float)
    backend = backend_of(values)
    xp, device = backend.xp, backend.device_of(values)
    if values.dtype in (xp.float32, xp.float64):
        ops = ops_of(values)
    else:
        ops = ops_for(backend, backend.default_dtype(device), device)
    values = ops.array(values)
    if values.ndim == 0 or values.shape[-1] == 0:
        raise ValueError(
            f"log_weights needs a last axis of draws, got shape {tuple(values.shape)}"
        )
    peaks = backend.call(_peaks, ops, values)
    if backend.is_concrete(peaks):
        host = backend.to_numpy(peaks)
        if not (host < math.inf).all():
            raise ValueError("log_weights must not hold NaN or +inf")
        if (host == -math.inf).any():
            raise _NoWeightError(
                "log_weights are all -inf: no draw has positive weight"
            )
    return ops, values


def _peaks(ops: Ops, values: Array) -> Array:
    return ops.xp.max(values, axis=-1)


def _program(static: tuple[Ops, int], log_weights: Array) -> Smoothed:
    return smooth(static[0], log_weights, static[1])


def threshold(draws: int) -> float:
    """Give the largest k̂ at which so many draws give usable estimates."""
    return min(1 - 1 / math.log10(draws), 0.7) if draws > 1 else -math.inf


def tail_length(draws: int, r_eff: float = 1.0) -> int:
    """Give how many of the largest weights the tail's shape is fitted to."""
    return math.ceil(min(draws / 5, 3 * math.sqrt(draws / r_eff)))


def smooth(ops: Ops, log_weights: Array, length: int | None = None) -> Smoothed:
    """Do `psis` on checked input. A row with no weight gets an ESS of 0."""
    xp, draws = ops.xp, log_weights.shape[-1]
    peak = ops.replace_nonfinite(xp.max(log_weights, axis=-1, keepdims=True))
    shifted = log_weights - peak
    length = length or tail_length(draws)
    shape = xp.full_like(peak[..., 0], math.inf)

    if length > 5:
        order = ops.backend.largest(shifted, length + 1)
        top = xp.take_along_axis(shifted, order, axis=-1)
        tail, log_cutoff = top[..., :length], top[..., length:]
        cutoff = xp.exp(log_cutoff)
        fitted, sigma = _fit_pareto(ops, xp.maximum(xp.exp(tail) - cutoff, 0.0))
        # Weights that differ only by rounding have no tail, whatever shape fits them.
        # A density that cancels large terms rounds far more coarsely than its value.
        spread = -log_cutoff[..., 0]
        rounding = 16 * ops.eps * xp.abs(peak[..., 0]) + 1e-4
        has_fit = xp.isfinite(fitted) & (spread > xp.minimum(rounding, math.log(2)))
        shape = xp.where(has_fit, fitted, xp.where(spread < math.log(2), -shape, shape))

        log_survival = ops.array(np.log((np.arange(length) + 0.5) / length))
        k = xp.where(fitted == 0, ops.eps, fitted)[..., None]
        quantiles = cutoff + sigma[..., None] * xp.expm1(-k * log_survival) / k
        replaced = has_fit[..., None] & (tail > -math.inf)
        tail = xp.where(replaced, xp.minimum(xp.log(quantiles), 0.0), tail)
        shifted = ops.backend.scatter(shifted, order[..., :length], tail)

    weights = xp.exp(shifted)
    total = xp.maximum(xp.sum(weights, axis=-1), ops.tiny)
    ess = total**2 / xp.maximum(ops.dot(weights, weights), ops.tiny)
    normalised = shifted - xp.log(total)[..., None]
    return Smoothed(normalised, shape, ess, shape < threshold(draws))


def _fit_pareto(ops: Ops, excess: Array) -> tuple[Array, Array]:
    """Fit a generalised Pareto to descending excesses (Zhang and Stephens 2009).

    Gives its shape, shrunk towards 1/2 and NaN where there is no fit, and its scale.
    """
    xp, length = ops.xp, excess.shape[-1]
    points = 30 + math.isqrt(length)
    quartile = excess[..., length - math.floor(length / 4 + 0.5)]
    grid = ops.array((1 - np.sqrt(points / (np.arange(points) + 0.5))) / 3)
    theta = 1 / excess[..., :1] + grid / quartile[..., None]

    def shape_at(theta: Array) -> Array:
        logs = xp.log1p(-theta[..., None] * excess[..., None, :])
        return xp.sum(logs, axis=-1) / length

    shapes = shape_at(theta)
    profile = ops.replace_nonfinite(
        length * (xp.log(-theta / shapes) - shapes - 1), -math.inf
    )
    weights = xp.exp(profile - xp.max(profile, axis=-1, keepdims=True))
    best = ops.dot(weights, theta) / xp.sum(weights, axis=-1)
    shape = shape_at(best[..., None])[..., 0]
    shrunk = (length * shape + 5) / (length + 10)
    return xp.where(quartile > excess[..., -1], shrunk, math.nan), -shape / best
