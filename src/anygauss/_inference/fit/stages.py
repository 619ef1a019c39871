"""`fit`'s stages, in order."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

from anygauss._backend.protocol import Array
from anygauss._density.problem import Problem
from anygauss._errors import Status
from anygauss._inference import finish
from anygauss._inference.finish import Sampling, doubt_where
from anygauss._inference.fit import candidates, search
from anygauss._inference.fit.candidates import Candidate
from anygauss._inference.fit.moves import move
from anygauss._inference.fit.probe import PROBED_UP_TO, Shoulder, outliers, probe
from anygauss._inference.fit.weigh import Batch, unweighed, weigh
from anygauss._inference.outcome import Concern, Outcome, PathRecord
from anygauss._inference.proposals import SLOTS, Mixture, allocate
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


class _Survey(NamedTuple):
    """The modes, their Gaussians, and the proposals from those.

    Attributes:
        again: Whether there are leads left for the search to follow.
        stale: Whether the Gaussians have changed since `batch` was drawn.
    """

    found: search.Found
    fitted: Candidate
    mixture: Mixture
    batch: Batch
    again: Array
    stale: Array
    shoulder: Shoulder


def fit(problem: Problem, starts: Array, settings: Settings) -> Outcome:
    """Find the modes, fit a Gaussian to each, and sample."""
    ops, xp = problem.ops, problem.xp
    found, fitted, _, batch, *_ = _survey(problem, starts, settings)
    count = starts.shape[-2] if settings.spread is None else settings.spread.paths
    outcome = finish.best_of(problem, _record(problem, found.first, count, fitted))
    best = ops.pick(fitted, xp.argmax(fitted.bound, axis=-1))
    outcome = outcome._replace(gaussian=best.gaussian, elbo=best.bound)
    remain = search.modes_may_remain(found)
    outcome = doubt_where(problem, outcome, remain, Concern.MODES_LEFT_OUT)
    draws, rows = settings.sampling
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


def _survey(problem: Problem, starts: Array, settings: Settings) -> _Survey:
    """Search, refine, probe and weigh; and again, for as long as new modes turn up."""
    ops, xp, lead, init = problem.ops, problem.xp, problem.lead, starts[..., 0, :]
    no, rows = ops.flags(lead, False), settings.sampling.proposals
    unseen, probing = (
        Shoulder(init, xp.ones_like(init), no),
        problem.dim <= PROBED_UP_TO,
    )
    first = search.prepare(problem, starts, settings.spread)
    paths = first.leads.shape[-2]

    def refined(state: _Survey, news: Array, shoulder: Shoulder) -> _Survey:
        fitted = candidates.refine_all(
            problem, state.fitted, state.found.peaks, init, news, shoulder
        )
        log_mass = candidates.log_masses(problem, fitted)
        mixture = allocate(ops, fitted.gaussian, log_mass, SLOTS)
        alive = xp.any(log_mass > -math.inf, axis=-1)
        return state._replace(fitted=fitted, mixture=mixture, stale=alive)

    def probed(state: _Survey, wanted: Array) -> _Survey:
        jitter = 0.0 if settings.spread is None else settings.spread.jitter
        leads, again, shoulder = probe(
            problem, state.mixture, state.found, jitter, wanted
        )
        found = search.follow(problem, state.found, leads, again)
        return state._replace(found=found, again=again, shoulder=shoulder)

    def weighed(state: _Survey, wanted: Array) -> _Survey:
        batch = weigh(problem, state.mixture, rows, wanted)
        state = state._replace(batch=batch, stale=no)
        if not probing:
            return state
        leads, again = outliers(problem, batch.theta, batch.log_weights, paths)
        found = search.follow(problem, state.found, leads, again)
        return state._replace(found=found, again=again)

    def one_pass(old: _Survey) -> _Survey:
        found = search.search(problem, old.found, settings.spread)
        known, modes = (search.count_modes(problem, f) for f in (old.found, found))
        news = old.again & ((known == 0) | (modes > known))
        state = old._replace(found=found, again=no, shoulder=unseen)
        changed = news | old.shoulder.seen
        state = problem.when(
            changed, partial(refined, state, news, old.shoulder), state
        )
        if probing:
            wanted = news & (modes > 0)
            state = problem.when(wanted, partial(probed, state, wanted), state)
        if rows:
            wanted = state.stale & ~state.again
            state = problem.when(wanted, partial(weighed, state, wanted), state)
        return state

    nobody = candidates.absent(problem, settings.rank, SLOTS)
    empty = Mixture(nobody.gaussian, ops.counter(lead, 1), ops.counter((*lead, SLOTS)))
    batch = unweighed(problem, empty, rows)
    start = _Survey(first, nobody, empty, batch, ~no, no, unseen)
    return problem.loop(lambda state: state.again, one_pass, start)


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
