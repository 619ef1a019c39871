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
    xp = ops.xp
    inside = xp.isfinite(log_ratios)
    count = xp.sum(ops.as_float(inside), axis=-1)
    mean = xp.sum(xp.where(inside, log_ratios, 0.0), axis=-1) / count
    return ops.replace_nonfinite(mean + xp.log(count / log_ratios.shape[-1]), -math.inf)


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


def standardised(ops: Ops, normals: Array) -> Array:
    """Scale each coordinate of `[..., n, d]` normals to a mean square of exactly 1."""
    squares = ops.xp.sum(normals * normals, axis=-2, keepdims=True)
    return normals / ops.xp.sqrt(squares / normals.shape[-2])
