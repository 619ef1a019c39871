"""A refined Gaussian for a mode, and how well it fits."""

from __future__ import annotations

import math
from typing import NamedTuple

from anygauss._backend.protocol import Array
from anygauss._backend.random import Stream
from anygauss._density.problem import Problem
from anygauss._density.source import Frame
from anygauss._distributions import factored
from anygauss._distributions.factored import Factored
from anygauss._fit import dense, low_rank
from anygauss._inference import elbo

_HUBS_TRIED = 3


class Refinement(NamedTuple):
    """The covariance's rank, and whether the Gaussian is the product, with no draws to follow."""

    rank: int
    patient: bool


class Candidate(NamedTuple):
    """A Gaussian, with the mean and the variance of its log ratios."""

    gaussian: Factored
    elbo: Array
    log_ratio_variance: Array


def refine(
    problem: Problem, how: Refinement, mean: Array, scale: Array, best_elbo: Array
) -> Candidate:
    """Improve a diagonal Gaussian, for as long as it may yet come near `best_elbo`."""
    if how.rank == problem.dim:
        gaussian = dense.refine(problem, mean, scale, best_elbo, how.patient)
    else:
        gaussian = low_rank.refine(
            problem, mean, scale, best_elbo, how.patient, how.rank
        )
    return assess(problem, None, gaussian, 0)


def assess(
    problem: Problem, _: None, gaussian: Factored, index: Array | int
) -> Candidate:
    """Estimate the ELBO from the draws of batch `index`, which did not shape the Gaussian."""
    ops, shape = problem.ops, (*problem.batch_shape, elbo.FRESH_DRAWS, problem.dim)
    normals = problem.random.normal(Stream.ELBO, shape, index)
    ratios = elbo.log_ratios(
        problem, gaussian, normals, ops.flags(problem.batch_shape, True)
    )
    estimate = elbo.cut_mean(ops, ratios)
    variance = ops.mean(ops.replace_nonfinite(ratios - estimate[..., None]) ** 2)
    return Candidate(
        gaussian, estimate, problem.xp.where(estimate > -math.inf, variance, math.inf)
    )


def scale_dependence(problem: Problem, _: None, gaussian: Factored) -> Array:
    """Measure how much one coordinate changes the others' curvature, as in a funnel.

    Weights cannot see a neck that no proposal enters, but gradients show it coming. At a
    fitted Gaussian the score averages to 0, so the whitened score at the mean is minus
    half the gradient of the Hessian's trace. It is largest for the likeliest hubs. For
    each, a mixed difference along the hub and a vector of signs gives the change in the
    Hessian times that vector, whose squared length estimates the change's own.
    """
    ops, xp, batch_shape = problem.ops, problem.xp, problem.batch_shape
    dim = problem.dim
    scale = factored.conditional_scale(ops, gaussian)[..., None, :]
    tried = min(_HUBS_TRIED, dim)

    def scores(z: Array) -> tuple[Array, Array]:
        if gaussian.variances.shape[-1] == dim:  # Then its axes take no more room.
            frame = Frame(gaussian.mean, factored.offsets(gaussian, ops.eye(dim)))
            found = problem.density.value_and_grad_along(
                frame, z, rough=True, scale=scale
            )
            return found.value, found.gradient
        found = problem.density.value_and_grad_at_scale(
            factored.color(gaussian, z), scale
        )
        return found.value, factored.whiten_gradient(gaussian, found.gradient)

    at_mean = scores(ops.full((*batch_shape, 1, dim), 0.0))[1][..., 0, :]
    hubs = ops.as_float(
        ops.backend.largest(xp.abs(at_mean), tried)[..., None] == ops.arange(dim)
    )
    uniforms = problem.random.uniform(Stream.HUBS, (*batch_shape, tried, dim))
    signs = (2 * ops.as_float(uniforms < 0.5) - 1) * (1 - hubs)
    corners = xp.concat(
        [hubs + signs, -hubs - signs, hubs - signs, signs - hubs], axis=-2
    )
    values, found = scores(corners)
    found = xp.reshape(found, (*batch_shape, 4, tried, dim))
    mixed = (
        found[..., 0, :, :]
        + found[..., 1, :, :]
        - found[..., 2, :, :]
        - found[..., 3, :, :]
    ) / 4
    inside = xp.all(xp.reshape(values, (*batch_shape, 4, tried)) > -math.inf, axis=-2)
    return xp.max(xp.where(inside, ops.dot(mixed * (1 - hubs), mixed), 0.0), axis=-1)
