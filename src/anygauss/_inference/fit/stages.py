"""`fit` from end to end: survey the posterior, resample, move if need be, and judge."""

from __future__ import annotations

import math
from typing import NamedTuple

from anygauss._backend.protocol import Array
from anygauss._density.problem import Problem
from anygauss._errors import Status
from anygauss._inference import finish
from anygauss._inference.finish import Sampling, doubt_where
from anygauss._inference.fit import search
from anygauss._inference.fit.candidates import Candidate
from anygauss._inference.fit.moves import move
from anygauss._inference.fit.survey import survey
from anygauss._inference.outcome import Concern, Outcome, PathRecord
from anygauss._inference.starts import Spread

DENSE_UP_TO, DEFAULT_RANK = 400, 10

_MOVE_UNDER = 0.2
"""Of the proposals, the effective share under which the draws are moved."""

_DIFFERENCED_MOVES_UP_TO = 50
"""The dimension past which moves cost too much, at 2d rows for each gradient."""


class Settings(NamedTuple):
    """The arguments of `anygauss.fit`. `rank` is at most the dimension."""

    spread: Spread | None
    rank: int
    sampling: Sampling


def fit(problem: Problem, starts: Array, settings: Settings) -> Outcome:
    """Find the modes, fit a Gaussian to each, and sample."""
    ops, xp = problem.ops, problem.xp
    draws, rows = settings.sampling
    found, fitted, batch = survey(problem, starts, settings.spread, settings.rank, rows)
    count = starts.shape[-2] if settings.spread is None else settings.spread.paths
    outcome = finish.best_of(problem, _record(problem, found.first, count, fitted))
    best = ops.pick(fitted, xp.argmax(fitted.bound, axis=-1))
    outcome = outcome._replace(gaussian=best.gaussian, elbo=best.bound)
    remain = search.modes_may_remain(found)
    outcome = doubt_where(problem, outcome, remain, Concern.MODES_LEFT_OUT)
    if not draws:
        return outcome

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


def _record(
    problem: Problem, ends: search.Ends, count: int, fitted: Candidate
) -> PathRecord:
    """Report each path with the Gaussian whose mean is nearest its end."""
    ops, xp = problem.ops, problem.xp
    g = fitted.gaussian
    offsets = ends.position[..., :count, None, :] - g.mean[..., None, :, :]
    offsets = offsets / g.scale[..., None, :, :]
    distances = ops.finite(ops.dot(offsets, offsets), ops.huge)
    present = (fitted.bound > -math.inf)[..., None, :]
    nearest = ops.take(
        fitted, xp.argmin(xp.where(present, distances, math.inf), axis=-1)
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
