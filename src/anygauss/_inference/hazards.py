"""Ways in which draws can look sound, and be an artefact of arithmetic or of exceptions."""

from __future__ import annotations

import math

from anygauss._backend.ops import Ops
from anygauss._backend.protocol import Array
from anygauss._density.problem import Problem
from anygauss._density.quiet import quietly
from anygauss._distributions import factored
from anygauss._distributions.factored import Factored
from anygauss._inference.proposals import Batch

_WIDE = 20.0
"""A range that a log scale can have only by spanning nine orders of magnitude."""

_EDGE = 0.15
"""The outer share of that range, which holds under 2% of a tail that dies away."""


def unresolved(problem: Problem, gaussian: Factored) -> Array:
    """Mark the coordinates of which an sd spans under four of the dtype's numbers."""
    ops = problem.ops
    sd = problem.xp.sqrt(factored.variance(ops, gaussian))
    return sd < 3 * ops.eps * problem.xp.abs(gaussian.mean)


def degenerate(problem: Problem, gaussian: Factored) -> Array:
    """Mark the coordinates of a direction that is longer than the dtype can hold against the rest.

    A Gaussian grows so along a ridge that never falls, as of parameters that are not identified.
    """
    ops = problem.ops
    ratio = problem.xp.sqrt(
        factored.variance(ops, gaussian)
    ) / factored.conditional_scale(ops, gaussian)
    return ratio > ops.eps**-0.6


def may_be_cut(ops: Ops, low: Array, high: Array) -> Array:
    """Mark the ranges that are very wide, or that end where exp(u) overflows."""
    return (high - low > _WIDE) | (ops.xp.abs(high - math.log(ops.huge)) < 0.5)


def cut_by_rounding(problem: Problem, _: None, draws: Array) -> Array:
    """Mark the coordinates whose `[..., n, d]` draws run up to an overflow.

    An improper tail ends where exp(u) becomes 0 or infinite, and then looks proper. One
    that rises piles its draws up there. Such a coordinate is tried a little beyond each end.
    """
    ops, xp = problem.ops, problem.xp
    low, high = xp.min(draws, axis=-2), xp.max(draws, axis=-2)
    ranges, doubtful = high - low, may_be_cut(ops, low, high)

    def cut() -> Array:
        # Where exp(u), its square or 1 − logistic(u) leaves the dtype's range.
        top, bottom = math.log(ops.huge), -math.log(ops.tiny) - math.log(ops.eps)
        limits = ops.array([top, bottom, top / 2, bottom / 2, -math.log(ops.eps)])
        ends = xp.stack([low, high], axis=-2)
        reach = _EDGE * ranges[..., None, :]
        crowded = xp.stack(
            [
                ops.mean(
                    ops.as_float(xp.abs(draws - ends[..., k : k + 1, :]) < reach), -2
                )
                for k in range(2)
            ],
            axis=-2,
        )
        gaps = xp.min(xp.abs(xp.abs(ends)[..., None] - limits), axis=-1)
        suspect = (crowded > 0.02) & (gaps < reach / 3) & doubtful[..., None, :]
        axis = (
            ops.arange(problem.dim)
            == xp.argmax(ops.as_float(suspect), axis=-1)[..., None]
        )
        along = xp.sum(
            xp.where(axis[..., None, :], draws[..., None, :, :], 0.0), axis=-1
        )
        outward = ops.array([[-1.0], [1.0]])
        beyond = ops.take(draws, xp.argmax(outward * along, axis=-1))
        beyond = beyond + xp.where(axis, outward * reach, 0.0)
        with quietly():
            walled = problem.density(beyond, xp.any(suspect, axis=-1)) == -math.inf
        return xp.any(suspect & axis & walled[..., None], axis=-2)

    return problem.when(xp.any(doubtful, axis=-1), cut, xp.zeros_like(doubtful))


def raised_mass(problem: Problem, _: None, gaussian: Factored, batch: Batch) -> Array:
    """Estimate the share of the mass that lies where the density raised.

    If the density has dwindled to nothing where it starts to raise, as at a scale of 0,
    nothing is lost. So the Gaussian's share there is discounted by the importance ratio
    at the edge, which bisection finds.
    """
    ops, xp, log_weights = problem.ops, problem.xp, batch.log_weights
    if not problem.ledger.first_error:
        return batch.raised

    def discounted() -> Array:
        outside = ops.as_float(log_weights == -math.inf)
        chosen = ops.backend.largest(outside, min(8, outside.shape[-1]))
        far, real = ops.take((batch.theta, outside), chosen)
        inner = ops.take(
            (batch.theta, log_weights), xp.argmax(log_weights, axis=-1)[..., None]
        )
        near = xp.broadcast_to(inner[0], far.shape)
        ratio = xp.broadcast_to(inner[1], real.shape)
        for _ in range(10):
            middle = (near + far) / 2
            log_q = -factored.squared_distance(ops, gaussian, middle) / 2
            value = (
                problem.density(middle)
                - log_q
                + factored.log_normaliser(ops, gaussian)[..., None]
            )
            inside = value > -math.inf
            (near, ratio) = ops.select(inside, (middle, value), (near, ratio))
            far = ops.select(inside, far, middle)
        mean = ops.logsumexp(log_weights)[..., None] - math.log(log_weights.shape[-1])
        shares = xp.exp(xp.minimum(ratio - mean, 0.0)) * real
        return batch.raised * xp.sum(shares, axis=-1) / xp.sum(real, axis=-1)

    return problem.when(batch.raised > 0, discounted, batch.raised)
