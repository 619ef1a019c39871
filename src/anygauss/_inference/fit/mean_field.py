"""A candidate that does not dive into funnels: deterministic mean-field ADVI.

With its normals held fixed, the bound is an ordinary function of the mean and the log
scale, and L-BFGS climbs it (Giordano, Ingram and Broderick 2024).
"""

from __future__ import annotations

import math

from anygauss._backend.protocol import Array
from anygauss._density.density import Slope
from anygauss._density.problem import Problem, Stream
from anygauss._errors import Status
from anygauss._inference import elbo
from anygauss._optimize import lbfgs
from anygauss._optimize.review import climb

_DRAWS = 16
_STOPPING = lbfgs.Stopping(max_iterations=200, tolerance=0.1)


def mean_field(problem: Problem, init: Array, wanted: Array) -> tuple[Array, Array]:
    """Give a mean and a scale, starting from `[..., d]` at a scale of 0.1."""
    ops, xp, dim = problem.ops, problem.xp, problem.dim
    normals = problem.random.normal(
        Stream.MEAN_FIELD, (*problem.lead, _DRAWS // 2, dim)
    )
    normals = elbo.antithetic(ops, elbo.standardised(ops, normals))

    def bound(theta: Array, spacing: Array | None, wanted: Array) -> Slope:
        mean, log_scale = theta[..., :dim], theta[..., dim:]
        scale = xp.exp(log_scale)
        offsets = scale * normals
        values, gradients = problem.density.slope_at_scale(
            mean + offsets, scale, wanted
        )
        terms = xp.concat([gradients, gradients * offsets + 1], axis=-1)
        gradient = xp.sum(terms, axis=-2, keepdims=True) / _DRAWS
        value = xp.sum(values, axis=-1, keepdims=True) / _DRAWS + xp.sum(
            log_scale, axis=-1
        )
        finite = xp.isfinite(value + ops.dot(gradient, gradient))
        return Slope(
            xp.where(finite, value, -math.inf),
            xp.where(finite[..., None], gradient, 0.0),
            None,
        )

    # If that scale reaches outside the support, the path retreats to a far smaller one.
    init = init[..., None, :]
    origins = xp.concat([init, xp.full_like(init, math.log(0.1) - 6)], axis=-1)
    offsets = xp.concat([xp.zeros_like(init), xp.full_like(init, 6.0)], axis=-1)
    path = lbfgs.start(problem, origins, offsets, history=10)
    status = xp.where(wanted[..., None], path.status, int(Status.STALLED))
    end = climb(problem, bound, path._replace(status=status), _STOPPING).position
    return end[..., 0, :dim], xp.exp(end[..., 0, dim:])
