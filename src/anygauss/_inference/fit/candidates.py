"""Stage 2: a refined Gaussian for each mode, and the mass that each stands for."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, NamedTuple

from anygauss._backend.ops import tree_map
from anygauss._backend.protocol import Array
from anygauss._density.problem import Problem, Stream
from anygauss._distributions import factored
from anygauss._distributions.factored import Factored
from anygauss._inference import elbo
from anygauss._inference.fit import dense, low_rank
from anygauss._inference.fit.mean_field import mean_field
from anygauss._inference.fit.probe import Shoulder
from anygauss._inference.fit.search import MOST_MODES, Ends
from anygauss._inference.proposals import SLOTS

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


def refine_all(
    problem: Problem,
    before: Candidate,
    peaks: Ends,
    init: Array,
    afresh: Array,
    shoulder: Shoulder,
) -> Candidate:
    """Fill the candidates' places in turn.

    Where `afresh`, that is one for each mode and, if the best of those fits badly, a
    mean-field one. The last place is the shoulder's. The others stay as `before`.
    """
    ops, lead, rank = problem.ops, problem.lead, before.gaussian.variances.shape[-1]
    refine = (
        dense.refine if rank == problem.dim else partial(low_rank.refine, rank=rank)
    )
    mean_field_place, shoulder_place = MOST_MODES, MOST_MODES + 1
    places = ops.arange(SLOTS)
    cleared = afresh[..., None] & (places < shoulder_place)
    before = ops.select(cleared, absent(problem, rank, SLOTS), before)
    spares = ops.expand((shoulder.position, shoulder.scale), len(lead))
    starts = ops.join([(peaks.position, peaks.scale), spares, spares], len(lead))
    is_mode = afresh[..., None] & (peaks.value > -math.inf)
    due = problem.xp.concat(
        [is_mode, afresh[..., None], shoulder.seen[..., None]], axis=-1
    )

    def one(best: tuple[Array, Array], index: Any) -> tuple[Any, Candidate]:
        rival, misfit = best
        wanted = due[..., index] & ((misfit > 0.5) | (index != mean_field_place))

        def refined() -> Candidate:
            start = starts[0][..., index, :], starts[1][..., index, :]
            climbs = wanted & (index == mean_field_place)
            start = problem.when(
                climbs, lambda: mean_field(problem, init, climbs), start
            )
            return _assess(problem, refine(problem, *start, rival, wanted), wanted)

        place = (*[slice(None)] * len(lead), index, ...)
        candidate = problem.when(wanted, refined, tree_map(lambda x: x[place], before))
        return ops.select(candidate.bound > rival, candidate[1:], best), candidate

    nowhere = ops.full(lead, -math.inf)
    return ops.moved(problem.scan(one, (nowhere, -nowhere), SLOTS)[1], 0, len(lead))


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
    ops, xp, (g, bounds, misfit) = problem.ops, problem.xp, candidates
    # A poor fit's bound understates its mode's mass, by about half the misfit.
    hope = bounds + xp.minimum(misfit / 2, 3.0)
    heavy = hope > xp.max(bounds, axis=-1, keepdims=True) - _NEGLIGIBLE
    bounds = xp.where(heavy, bounds, -math.inf)

    def without_repeats() -> Array:
        # Entry [i, j] is about twice the divergence of j from i.
        apart = factored.squared_distance(ops, g, g.mean[..., None, :, :])
        sizes = factored.log_det(ops, g)
        apart = apart + 2 * (sizes[..., None] - sizes[..., None, :]) ** 2 / problem.dim
        rank = xp.argsort(xp.argsort(-bounds, axis=-1), axis=-1)
        better = rank[..., None] < rank[..., None, :]
        repeats = xp.any(better & (apart < 1 + problem.dim / 20), axis=-2)
        return xp.where(repeats, -math.inf, bounds)

    return problem.when(xp.count_nonzero(heavy, axis=-1) > 1, without_repeats, bounds)
