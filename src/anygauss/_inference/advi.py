"""ADVI (Kucukelbir et al. 2017): choose where to begin, ascend the ELBO, and judge the end."""

from __future__ import annotations

import math
from typing import NamedTuple

from anygauss._backend.ops import Ops, tree_map
from anygauss._backend.protocol import Array
from anygauss._density.problem import Problem
from anygauss._distributions.factored import Factored
from anygauss._errors import Status
from anygauss._inference import advi_ascent, advi_family, elbo, modes, scouting
from anygauss._inference.advi_ascent import Schedule
from anygauss._inference.finish import Sampling, finish
from anygauss._inference.outcome import Outcome, PathRecord
from anygauss._inference.starts import Spread
from anygauss._optimize.lbfgs import Stopping


class Settings(NamedTuple):
    """The arguments of `anygauss.advi`."""

    spread: Spread | None
    rank: int
    schedule: Schedule
    sampling: Sampling


def advi(
    problem: Problem, settings: Settings, starts: Array, given: Factored | None = None
) -> Outcome:
    """Run a chain from each start, or from each Gaussian of `given`."""
    ops, xp, chains = problem.ops, problem.xp, starts.shape[0]
    # As exact as `map_estimate`: a looser climb stops early on the ridge of unscaled data.
    stopping = Stopping(
        max_iterations=1000, tolerance=4 * math.sqrt(ops.eps), nudge=True
    )
    with problem.reserving(settings.sampling.proposals + 5 * chains * elbo.FRESH_DRAWS):
        ends = modes.ends_of(
            ops, modes.ascend(problem, starts, settings.spread, 10, stopping)
        )
        own = tree_map(lambda leaf: leaf[:chains, ...], ends)
        beginnings = _beginnings(ops, settings.rank, starts, own, given)
        ascended = advi_ascent.ascend(problem, settings.schedule, beginnings)

    gaussian = advi_family.as_gaussian(ops, ascended.parameters)
    elbos = elbo.fresh(problem, gaussian, ascended.found)
    status = ops.int_full((chains,), Status.CONVERGED)
    status = xp.where(elbos > -math.inf, status, int(Status.NO_APPROXIMATION))
    # The climb shows an improper density that a Gaussian only drifts along.
    improper = (own.status == int(Status.DIVERGED)) | (own.status == int(Status.FLAT))
    status = xp.where(improper, own.status, status)
    steps = ops.int_full((chains,), settings.schedule.steps)
    record = PathRecord(gaussian, elbos, steps, status, ascended.trace)
    # The chains may have crossed to other modes than their starts' own.
    home = scouting.Leads(gaussian.mean[:, None, :], ops.full((chains, 1), 1.0))
    reached = tree_map(
        lambda leaf: leaf[:, 0, ...],
        scouting.follow(problem, gaussian, elbos - math.inf, home),
    )
    return finish(problem, record, settings.sampling, elbos, reached, ends)


def _beginnings(
    ops: Ops, rank: int, starts: Array, climbed: modes.Ends, given: Factored | None
) -> Array:
    """Give each chain's two choices of where to begin, `[2, chains, 2 + rank, d]`.

    The start suits a hierarchy, whose mode is far from its mass. The mode suits a far
    start, since steps of bounded length cross many sds only slowly. Unless the covariance
    is `given`, it is the identity at the start, and at the mode it has the scales found on
    the way there, which suit data in any units.
    """
    if given is None:
        at_start = advi_family.independent(ops, rank, starts, ops.xp.ones_like(starts))
        at_mode = advi_family.independent(ops, rank, climbed.position, climbed.scale)
    else:
        at_start = advi_family.nearest(ops, rank, given)
        at_mode = advi_family.nearest(ops, rank, given._replace(mean=climbed.position))
    at_mode = ops.select(climbed.value > -math.inf, at_mode, at_start)
    return ops.xp.stack([at_start, at_mode])
