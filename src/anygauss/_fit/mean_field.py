"""A candidate that does not dive into funnels: deterministic mean-field ADVI.

With its normals held fixed, the ELBO is an ordinary function of the mean and the log
scale, and L-BFGS climbs it (Giordano, Ingram and Broderick 2024).
"""

from __future__ import annotations

import math

from anygauss._backend.protocol import Array
from anygauss._backend.random import Stream
from anygauss._density.problem import Problem
from anygauss._density.quiet import quietly
from anygauss._density.source import ValueAndGrad
from anygauss._inference import elbo
from anygauss._optimize import lbfgs
from anygauss._optimize.convergence import climb
from anygauss._tuning import CLIMB_ITERATIONS

_DRAWS = 8
_STOPPING = lbfgs.Stopping(max_iterations=3 * CLIMB_ITERATIONS, tolerance=0.1)


def mean_field(problem: Problem, _: None, init: Array) -> tuple[Array, Array]:
    """Give a mean and a scale, starting from `[..., d]` at a scale of 0.1."""
    ops, xp, dim = problem.ops, problem.xp, problem.dim
    normals = problem.random.normal(
        Stream.MEAN_FIELD, (*problem.batch_shape, _DRAWS // 2, dim)
    )
    normals = elbo.antithetic(ops, elbo.standardised(ops, normals))

    def objective(theta: Array, spacing: Array | None, active: Array) -> ValueAndGrad:
        mean, log_scale = theta[..., :dim], theta[..., dim:]
        scale = xp.exp(log_scale)
        offsets = scale * normals
        values, gradients, _ = problem.density.value_and_grad_at_scale(
            mean + offsets, scale, active
        )
        terms = xp.concat([gradients, gradients * offsets + 1], axis=-1)
        gradient = xp.sum(terms, axis=-2, keepdims=True) / _DRAWS
        value = xp.sum(values, axis=-1, keepdims=True) / _DRAWS + xp.sum(
            log_scale, axis=-1
        )
        finite = xp.isfinite(value + ops.dot(gradient, gradient))
        return ValueAndGrad(
            xp.where(finite, value, -math.inf),
            xp.where(finite[..., None], gradient, 0.0),
            None,
        )

    # If that scale reaches outside the support, the path retreats to a far smaller one.
    init = init[..., None, :]
    origins = xp.concat([init, xp.full_like(init, math.log(0.1) - 6)], axis=-1)
    offsets = xp.concat([xp.zeros_like(init), xp.full_like(init, 6.0)], axis=-1)
    path = lbfgs.start(problem, origins, offsets, history=10)
    with quietly():
        end = climb(problem, objective, path, _STOPPING).position
    return end[..., 0, :dim], xp.exp(end[..., 0, dim:])
