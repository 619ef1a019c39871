"""Monte Carlo estimates of the evidence lower bound."""

from __future__ import annotations

import math

from anygauss._backend.ops import Ops
from anygauss._backend.protocol import Array
from anygauss._backend.random import Stream
from anygauss._density.problem import Problem
from anygauss._distributions import factored
from anygauss._distributions.factored import Factored

FRESH_DRAWS = 100


def cut_mean(ops: Ops, log_ratios: Array) -> Array:
    """Give the ELBO of a Gaussian cut to the support, from `[..., n]` log p − log q."""
    mean, count = _finite_mean(ops, log_ratios)
    share = count / log_ratios.shape[-1]
    return ops.replace_nonfinite(mean + ops.xp.log(share), -math.inf)


def standard_error(ops: Ops, log_ratios: Array) -> Array:
    """Give that of the mean of the finite ones among `[..., n]` log p − log q."""
    mean, count = _finite_mean(ops, log_ratios)
    gaps = ops.replace_nonfinite(log_ratios - mean[..., None])
    return ops.replace_nonfinite(ops.xp.sqrt(ops.dot(gaps, gaps)) / count, math.inf)


def _finite_mean(ops: Ops, values: Array) -> tuple[Array, Array]:
    """Give the mean of the finite values along the last axis, and their number."""
    xp = ops.xp
    finite = xp.isfinite(values)
    count = xp.sum(ops.as_float(finite), axis=-1)
    return xp.sum(xp.where(finite, values, 0.0), axis=-1) / count, count


def log_ratios(problem: Problem, g: Factored, normals: Array, active: Array) -> Array:
    """Give log p − log q for a stack `[...]`, at draws made of `[..., n, d]` normals."""
    ops = problem.ops
    values = problem.density(factored.color(g, normals), active[..., None])
    return (
        values
        + ops.dot(normals, normals) / 2
        + factored.log_normaliser(ops, g)[..., None]
    )


def estimate(problem: Problem, g: Factored, normals: Array, active: Array) -> Array:
    """Estimate the ELBOs of a stack."""
    return cut_mean(problem.ops, log_ratios(problem, g, normals, active))


def fresh(problem: Problem, g: Factored, active: Array) -> Array:
    """Estimate the ELBOs of `[paths]` Gaussians from draws that did not choose them."""
    shape = (*active.shape, FRESH_DRAWS, problem.dim)
    normals = problem.random.normal(Stream.ELBO, shape, by_row=True)
    return estimate(problem, g, normals, active)


def antithetic(ops: Ops, normals: Array) -> Array:
    """Follow `[..., n, d]` normals with their negatives."""
    return ops.xp.concat([normals, -normals], axis=-2)


def centred(ops: Ops, normals: Array) -> Array:
    """Make `[..., n, d]` normals sum to zero, each still a standard normal, if n > 1.

    A mean over them is then exact for whatever is linear in them, such as the slope of a
    density whose mode is far off. Antithetic pairs do that too, at the price of half the
    information about scale.
    """
    count = normals.shape[-2]
    if count == 1:
        return normals
    mean = ops.xp.sum(normals, axis=-2, keepdims=True) / count
    return (normals - mean) * math.sqrt(count / (count - 1))


def standardised(ops: Ops, normals: Array) -> Array:
    """Scale each coordinate of `[..., n, d]` normals to a mean square of exactly 1."""
    squares = ops.xp.sum(normals * normals, axis=-2, keepdims=True)
    return normals / ops.xp.sqrt(squares / normals.shape[-2])
