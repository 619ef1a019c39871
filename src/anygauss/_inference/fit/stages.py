"""`fit`'s stages, in order."""

from __future__ import annotations

import math
from typing import NamedTuple

from anygauss._backend.protocol import Array
from anygauss._density.problem import Problem
from anygauss._errors import Status
from anygauss._inference import finish
from anygauss._inference.finish import Sampling, doubt_where
from anygauss._inference.fit import candidates, search
from anygauss._inference.fit.candidates import Candidate
from anygauss._inference.fit.moves import move
from anygauss._inference.fit.probe import PROBED_UP_TO, Shoulder, probe
from anygauss._inference.fit.weigh import weigh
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
    """The modes, their Gaussians, the mixture of those, and whether to search again."""

    found: search.Found
    fitted: Candidate
    mixture: Mixture
    again: Array
    shoulder: Shoulder


def fit(problem: Problem, starts: Array, settings: Settings) -> Outcome:
    """Find the modes, fit a Gaussian to each, and sample."""
    ops, xp = problem.ops, problem.xp
    found, fitted, mixture, *_ = _survey(problem, starts, settings)
    count = starts.shape[-2] if settings.spread is None else settings.spread.paths
    outcome = finish.best_of(problem, _record(problem, found.first, count, fitted))
    best = ops.pick(fitted, xp.argmax(fitted.bound, axis=-1))
    outcome = outcome._replace(gaussian=best.gaussian, elbo=best.bound)
    remain = search.modes_may_remain(found)
    outcome = doubt_where(problem, outcome, remain, Concern.MODES_LEFT_OUT)
    draws, rows = settings.sampling
    if not draws:
        return outcome

    alive = best.bound > -math.inf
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


def _survey(problem: Problem, starts: Array, settings: Settings) -> _Survey:
    """Search and refine; and again, for as long as probes lead to new modes."""
    ops, xp, lead, init = problem.ops, problem.xp, problem.lead, starts[..., 0, :]
    no, nobody = (
        ops.flags(lead, False),
        candidates.absent(problem, settings.rank, SLOTS),
    )
    unseen = Shoulder(init, xp.ones_like(init), no)

    def one_pass(state: _Survey) -> _Survey:
        found = search.search(problem, state.found, settings.spread)
        known = search.count_modes(problem, state.found)
        news = state.again & (
            (known == 0) | (search.count_modes(problem, found) > known)
        )

        def refined() -> _Survey:
            fitted = candidates.refine_all(
                problem, state.fitted, found.peaks, init, news, state.shoulder
            )
            log_mass = candidates.log_masses(problem, fitted)
            mixture = allocate(ops, fitted.gaussian, log_mass, SLOTS)
            settled = _Survey(found, fitted, mixture, no, unseen)
            if problem.dim > PROBED_UP_TO:
                return settled
            wanted = news & (search.count_modes(problem, found) > 0)

            def probed() -> _Survey:
                count, index = found.leads.shape[-2], xp.max(found.rounds)
                leads, again, shoulder = probe(problem, mixture, count, index, wanted)
                onward = search.follow(problem, found, leads, again)
                return _Survey(onward, fitted, mixture, again, shoulder)

            return problem.when(wanted, probed, settled)

        unchanged = state._replace(found=found, again=no, shoulder=unseen)
        return problem.when(news | state.shoulder.seen, refined, unchanged)

    empty = Mixture(nobody.gaussian, ops.counter(lead, 1), ops.counter((*lead, SLOTS)))
    found = search.prepare(problem, starts, settings.spread)
    return problem.loop(
        lambda state: state.again, one_pass, _Survey(found, nobody, empty, ~no, unseen)
    )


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
