"""`fit`'s stages, in order."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, NamedTuple

from anygauss._backend.protocol import Array
from anygauss._density.problem import Problem, Stream
from anygauss._distributions import factored
from anygauss._distributions.factored import Factored
from anygauss._errors import Status
from anygauss._inference import elbo, finish, modes, proposals
from anygauss._inference.finish import Sampling, doubt_where
from anygauss._inference.fit import dense, low_rank
from anygauss._inference.fit.mean_field import mean_field
from anygauss._inference.fit.moves import move
from anygauss._inference.fit.search import MOST_MODES, Ends, search
from anygauss._inference.fit.weigh import weigh
from anygauss._inference.outcome import Concern, Outcome, PathRecord
from anygauss._inference.starts import Spread

DENSE_UP_TO, DEFAULT_RANK = 400, 10

_NEGLIGIBLE = 7.0
"""The nats by which a component's bound must trail the best, to be dropped."""

_MOVE_UNDER = 0.2
"""Of the proposals, the effective share under which the draws are moved."""

_DIFFERENCED_MOVES_UP_TO = 50
"""The dimension past which moves cost too much, at 2d rows for each gradient."""


class Settings(NamedTuple):
    """The arguments of `anygauss.fit`. `rank` is at most the dimension."""

    spread: Spread | None
    rank: int
    sampling: Sampling


class _Candidate(NamedTuple):
    """A refined Gaussian, its bound, and the variance of its log ratios."""

    gaussian: Factored
    bound: Array
    misfit: Array


def fit(problem: Problem, starts: Array, settings: Settings) -> Outcome:
    """Find the modes, fit a Gaussian to each, and sample."""
    ops, xp = problem.ops, problem.xp
    found, modes_remain = search(problem, starts, settings.spread)
    candidates = _refine_all(problem, found.peaks, starts[..., 0, :], settings.rank)
    log_mass = _log_masses(problem, candidates)
    count = starts.shape[-2] if settings.spread is None else settings.spread.paths
    outcome = finish.best_of(problem, _record(problem, found.first, count, candidates))
    best = ops.pick(candidates, xp.argmax(candidates.bound, axis=-1))
    outcome = outcome._replace(gaussian=best.gaussian, elbo=best.bound)
    outcome = doubt_where(problem, outcome, modes_remain, Concern.MODES_LEFT_OUT)
    draws, rows = settings.sampling
    if not draws:
        return outcome

    alive = best.bound > -math.inf
    mixture = proposals.allocate(ops, candidates.gaussian, log_mass, proposals.SLOTS)
    batch = weigh(problem, mixture, rows, alive)
    chosen = finish.resample(problem, batch.smoothed, draws)
    result = ops.take(batch.theta, chosen), ops.flags(problem.lead, False)
    if not problem.density.differenced or problem.dim <= _DIFFERENCED_MOVES_UP_TO:
        ess = batch.smoothed.ess
        # A heavy tail matters little while most of the weights are equal.
        share = xp.where(batch.smoothed.reliable, ess, ess / 2) / rows
        poor = (share < _MOVE_UNDER) & (ess > 0)
        result = problem.when(poor, lambda: move(problem, batch, chosen, poor), result)
    outcome = doubt_where(problem, outcome, result[1], Concern.DRIFT)
    return finish.judge(problem, outcome, *batch[1:], result[0])


def _refine_all(problem: Problem, peaks: Ends, init: Array, rank: int) -> _Candidate:
    """Refine each mode's Gaussian; then, if the best fits badly, a mean-field one."""
    ops, xp, lead, dim = problem.ops, problem.xp, problem.lead, problem.dim
    refine: Any = dense.refine if rank == dim else partial(low_rank.refine, rank=rank)
    nowhere = ops.full(lead, -math.inf)
    absent = _Candidate(
        factored.diagonal(ops, init, xp.ones_like(init), rank), nowhere, -nowhere
    )

    def one(best: tuple[Array, Array], index: Any) -> tuple[Any, _Candidate]:
        rival, misfit = best
        mode = ops.pick(peaks, ops.counter(lead) + index % MOST_MODES)
        spare = (index == MOST_MODES) & (misfit > 0.5)
        wanted = spare | ((index < MOST_MODES) & (mode.value > -math.inf))

        def refined() -> _Candidate:
            start = mode.position, mode.scale
            start = problem.when(spare, lambda: mean_field(problem, init, spare), start)
            return _assess(problem, refine(problem, *start, rival, wanted), wanted)

        candidate = problem.when(wanted, refined, absent)
        return ops.select(candidate.bound > rival, candidate[1:], best), candidate

    _, candidates = problem.scan(one, absent[1:], MOST_MODES + 1)
    return ops.moved(candidates, 0, len(lead))


def _assess(problem: Problem, g: Factored, wanted: Array) -> _Candidate:
    ops, xp = problem.ops, problem.xp
    shape = (*problem.lead, elbo.FRESH_DRAWS, problem.dim)
    ratios = elbo.log_ratios(
        problem, g, problem.random.normal(Stream.ELBO, shape), wanted
    )
    bound = elbo.cut_mean(ops, ratios)
    deviations = ops.finite(ratios - bound[..., None])
    misfit = ops.dot(deviations, deviations) / elbo.FRESH_DRAWS
    return _Candidate(g, bound, xp.where(bound > -math.inf, misfit, math.inf))


def _log_masses(problem: Problem, candidates: _Candidate) -> Array:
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


def _record(
    problem: Problem, ends: Ends, count: int, candidates: _Candidate
) -> PathRecord:
    """Report each path with the Gaussian whose mean is nearest its end."""
    ops, xp = problem.ops, problem.xp
    g = candidates.gaussian
    offsets = ends.position[..., :count, None, :] - g.mean[..., None, :, :]
    offsets = offsets / g.scale[..., None, :, :]
    distances = ops.finite(ops.dot(offsets, offsets), ops.huge)
    present = (candidates.bound > -math.inf)[..., None, :]
    nearest = ops.take(
        candidates, xp.argmin(xp.where(present, distances, math.inf), axis=-1)
    )
    status = ends.status[..., :count]
    bounds = xp.where(status == int(Status.INVALID_START), -math.inf, nearest.bound)
    return PathRecord(
        nearest.gaussian,
        bounds,
        ends.iterations[..., :count],
        status,
        bounds[..., None],
    )
