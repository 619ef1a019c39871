"""Stage 2: a refined Gaussian for each mode, and the mass that each stands for."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, NamedTuple

from anygauss._backend.protocol import Array
from anygauss._density.problem import Problem, Stream
from anygauss._distributions import factored
from anygauss._distributions.factored import Factored
from anygauss._inference import elbo, modes
from anygauss._inference.fit import dense, low_rank
from anygauss._inference.fit.mean_field import mean_field
from anygauss._inference.fit.search import MOST_MODES, Ends

_NEGLIGIBLE = 7.0
"""The nats by which a component's bound must trail the best, to be dropped."""


class Candidate(NamedTuple):
    """A refined Gaussian, its bound, and the variance of its log ratios."""

    gaussian: Factored
    bound: Array
    misfit: Array


def absent(problem: Problem, rank: int, *axes: int) -> Candidate:
    """Make empty places for candidates, `[..., *axes]`."""
    ops, shape = problem.ops, (*problem.lead, *axes)
    ones, nowhere = ops.full((*shape, problem.dim), 1.0), ops.full(shape, -math.inf)
    return Candidate(factored.diagonal(ops, ones, ones, rank), nowhere, -nowhere)


def refine_all(problem: Problem, peaks: Ends, init: Array, rank: int) -> Candidate:
    """Refine each mode's Gaussian; then, if the best fits badly, a mean-field one."""
    ops, lead, dim = problem.ops, problem.lead, problem.dim
    refine: Any = dense.refine if rank == dim else partial(low_rank.refine, rank=rank)
    nobody = absent(problem, rank)

    def one(best: tuple[Array, Array], index: Any) -> tuple[Any, Candidate]:
        rival, misfit = best
        mode = ops.pick(peaks, ops.counter(lead) + index % MOST_MODES)
        spare = (index == MOST_MODES) & (misfit > 0.5)
        wanted = spare | ((index < MOST_MODES) & (mode.value > -math.inf))

        def refined() -> Candidate:
            start = mode.position, mode.scale
            start = problem.when(spare, lambda: mean_field(problem, init, spare), start)
            return _assess(problem, refine(problem, *start, rival, wanted), wanted)

        candidate = problem.when(wanted, refined, nobody)
        return ops.select(candidate.bound > rival, candidate[1:], best), candidate

    _, candidates = problem.scan(one, nobody[1:], MOST_MODES + 1)
    return ops.moved(candidates, 0, len(lead))


def _assess(problem: Problem, g: Factored, wanted: Array) -> Candidate:
    ops, xp = problem.ops, problem.xp
    shape = (*problem.lead, elbo.FRESH_DRAWS, problem.dim)
    ratios = elbo.log_ratios(
        problem, g, problem.random.normal(Stream.ELBO, shape), wanted
    )
    bound = elbo.cut_mean(ops, ratios)
    deviations = ops.finite(ratios - bound[..., None])
    misfit = ops.dot(deviations, deviations) / elbo.FRESH_DRAWS
    return Candidate(g, bound, xp.where(bound > -math.inf, misfit, math.inf))


def log_masses(problem: Problem, candidates: Candidate) -> Array:
    """Give the bounds, but -inf for a light candidate or a repeat of a better one."""
    xp, bounds, means = problem.xp, candidates.bound, candidates.gaussian.mean
    # A poor fit's bound understates its mode's mass, by about half the misfit.
    hope = bounds + xp.minimum(candidates.misfit / 2, 3.0)
    heavy = hope > xp.max(bounds, axis=-1, keepdims=True) - _NEGLIGIBLE
    bounds = xp.where(heavy, bounds, -math.inf)

    def distinct() -> Array:
        leaders = modes.group(problem, means, problem.density(means, heavy), bounds)
        return xp.where(
            leaders == problem.ops.arange(MOST_MODES + 1), bounds, -math.inf
        )

    return problem.when(xp.count_nonzero(heavy, axis=-1) > 1, distinct, bounds)
