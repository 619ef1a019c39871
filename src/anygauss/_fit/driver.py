"""What `fit` does when its first pass has not settled the matter, in plain Python."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from anygauss._backend.ops import Ops
from anygauss._backend.protocol import Array
from anygauss._chains.adaptation import Chains, OutOfBudget, OutOfSupport
from anygauss._chains.metric import fit_metric
from anygauss._density.problem import Problem
from anygauss._distributions import factored
from anygauss._errors import Status
from anygauss._fit import by_chains, candidates, weights
from anygauss._fit.first_pass import FirstPass, Settings
from anygauss._fit.search import Component, Modes, find_modes
from anygauss._inference import finish
from anygauss._inference.mixture import single
from anygauss._inference.outcome import ConcernKind, Outcome, PathRecord

_BEYOND_HELP = ConcernKind.RESOLUTION | ConcernKind.NOISE | ConcernKind.IMPROPER
"""No more sampling can mend these."""

_LEAST_GRADIENTS = 2000
"""What chains need to warm up and give a few draws, at best."""


class Progress(NamedTuple):
    """What a later call needs to go on from a fit.

    Attributes:
        groups: Each mode's chains, if any ran.
        calls: How many calls have gone into it. Each has its own random numbers.
    """

    modes: Modes
    paths: PathRecord
    groups: list[Chains]
    calls: int


def go_on(
    problem: Problem, settings: Settings, first: FirstPass, init: Array
) -> tuple[Outcome, Progress]:
    """Finish a fit from its first pass. An outcome that needs no more stays on its device."""
    host, ops = problem.host, problem.ops
    own, paths = host.receive(
        (Component(first.peak, first.candidate), first.outcome.paths), ops
    )
    alone = Progress(Modes([own], True, False), paths, [], 1)
    if first.settled or np.all(paths.status == Status.DIVERGED):
        return first.outcome, alone
    if not _has_weights(first.outcome):  # What stands for them is not worth moving.
        first = first._replace(outcome=first.outcome._replace(sample=None))
    first = host.receive(first, ops)._replace(candidate=own.candidate)
    with problem.reserving(settings.wanted.sampling.proposals):
        modes = find_modes(problem, settings, first, init)
    unchanged = (
        len(modes.components) == 1 and modes.components[0].candidate is own.candidate
    )
    if unchanged and first.even and not modes.unseen and not problem.ledger.refused:
        return first.outcome, alone  # The rivals were of no weight.
    if first.outcome.concerns & ConcernKind.IMPROPER and _has_weights(first.outcome):
        return first.outcome, alone
    progress = Progress(modes, _nearest_gaussians(problem.host, first, modes), [], 1)
    return sample(problem, settings, progress, first.outcome if unchanged else None)


def sample(
    problem: Problem,
    settings: Settings,
    progress: Progress,
    tried: Outcome | None = None,
) -> tuple[Outcome, Progress]:
    """Draw from known modes: by weights if they will do, and otherwise by chains.

    Args:
        tried: The first pass's outcome, if these Gaussians have had their chance there.
    """
    modes, host, ledger = progress.modes, problem.host, problem.ledger
    best = modes.components[0].candidate
    outcome = problem.run_from_host(_best_of, None, progress.paths, best)
    outcome = outcome.doubted(
        host, np.bool(not modes.complete), ConcernKind.OTHER_MODES
    )
    if not settings.wanted.sampling.draws:
        return _with_budget_checked(problem, outcome), progress

    weighed = tried if tried is not None and _has_weights(tried) else None
    hopeless = bool(outcome.status or outcome.concerns & _BEYOND_HELP)
    if not (hopeless or progress.groups or modes.unseen):
        weighed, even = _by_weights(
            problem, settings, outcome, modes, weighed, tried is None
        )
        if even and weighed is not None and not ledger.refused:
            return weighed, progress

    groups = [] if hopeless else _chains(problem, settings, progress)
    if groups:
        outcome = by_chains.run_chains(problem, settings.wanted, outcome, groups)
        if len(groups) == 1:
            outcome = _with_better_gaussian(problem, outcome, groups[0], settings.rank)
        return outcome, progress._replace(groups=groups)

    # Chains cannot run, so the weights' draws are the best there are.
    if weighed is None:
        weighed, _ = _weigh(problem, settings, outcome, modes.mixture(host))
    if not hopeless and not weighed.status:
        affordable = _can_afford_chains(problem, modes)
        reason = ConcernKind.LOW_ESS if affordable else ConcernKind.BUDGET
        weighed = weighed.doubted(host, np.True_, reason)
    weighed = weighed._replace(log_evidence_se=np.asarray(math.inf))
    return _with_budget_checked(problem, weighed), progress


def _chains(problem: Problem, settings: Settings, progress: Progress) -> list[Chains]:
    """Take up each mode's chains, or start them. There are none if they cannot start."""
    if progress.groups:
        return [chains.copy() for chains in progress.groups]
    if not _can_afford_chains(problem, progress.modes):
        return []
    try:
        return by_chains.start_chains(
            problem, progress.modes, settings.wanted.sampling.draws
        )
    except (OutOfBudget, OutOfSupport):
        return []


def _with_budget_checked(problem: Problem, outcome: Outcome) -> Outcome:
    exhausted = np.bool(problem.ledger.refused)
    return outcome.checked(problem.host, status=np.asarray(0), exhausted=exhausted)


def _by_weights(
    problem: Problem,
    settings: Settings,
    outcome: Outcome,
    modes: Modes,
    weighed: Outcome | None,
    untried: bool,
) -> tuple[Outcome | None, bool]:
    """Weigh where that is promising. Also says whether the weights will do."""
    best, even = modes.components[0].candidate, False
    if untried and all(
        problem.run_from_host(weights.promising, False, c.candidate)
        for c in modes.components
    ):
        weighed, even = _weigh(problem, settings, outcome, modes.mixture(problem.host))
    # Where gradients are differenced, chains are dear enough for a second batch to be worth
    # a try. The first only shapes its Gaussian, so it is judged on draws that chose nothing.
    adaptable = len(modes.components) == 1 and settings.rank == problem.dim
    if not even and weighed is not None and adaptable and problem.density.differenced:
        pilot: Any = weighed.sample
        matched = problem.run_from_host(
            weights.match_moments,
            None,
            best.gaussian,
            pilot.proposals,
            pilot.log_weights,
        )
        weighed, even = _weigh(
            problem, settings, outcome, single(problem.host, matched)
        )
    return weighed, even


def _weigh(
    problem: Problem, settings: Settings, outcome: Outcome, mixture: Any
) -> tuple[Outcome, bool]:
    weighed, even = problem.run_from_host(
        weights.weigh, settings.wanted, outcome, mixture, problem.new_index()
    )
    return weighed, bool(even)


def _has_weights(outcome: Any) -> bool:
    return outcome.sample is not None and bool(outcome.sample.weights_ess > 0)


def _can_afford_chains(problem: Problem, modes: Modes) -> bool:
    ledger = problem.ledger
    rows_per_gradient = problem.dim + 1 if problem.density.differenced else 1
    needed = _LEAST_GRADIENTS * rows_per_gradient * len(modes.components)
    return ledger.limit is None or ledger.limit - ledger.rows > needed


def _best_of(
    problem: Problem, _: None, paths: PathRecord, best: candidates.Candidate
) -> Outcome:
    """Start an outcome from the heaviest Gaussian, which may be no path's."""
    xp = problem.xp
    flat = xp.all(paths.status == int(Status.FLAT)) | xp.any(
        paths.status == int(Status.DIVERGED)
    )
    status = xp.where(flat, int(Status.FLAT), paths.iterations[:1] * 0)
    gaussian, elbo = problem.ops.expand((best.gaussian, best.elbo), 0)
    outcome = finish.best_of(problem, PathRecord(gaussian, elbo, None, status, None))
    return outcome._replace(paths=paths)


def _nearest_gaussians(host: Ops, first: FirstPass, modes: Modes) -> PathRecord:
    """Report each path with the Gaussian whose mean is nearest its end."""
    paths, (gaussians, elbos) = first.outcome.paths, modes.stacked(host)
    distances = factored.squared_distance(
        host, gaussians, first.ends.position[: len(paths.elbo)]
    )
    gaussians, elbos = host.take(
        (gaussians, elbos), np.argmin(np.nan_to_num(distances, nan=np.inf), axis=0)
    )
    elbos = np.where(paths.status == Status.INVALID_START, -math.inf, elbos)
    return paths._replace(gaussian=gaussians, elbo=elbos, trace=elbos[:, None])


def _with_better_gaussian(
    problem: Problem, outcome: Outcome, chains: Chains, rank: int
) -> Outcome:
    """Report the Gaussian that the chains' draws and scores give, if its ELBO is higher."""
    g = fit_metric(*chains.notebook.read())
    kept = np.argsort(-np.abs(np.log(g.variances)))[:rank]
    g = factored.with_rank(
        problem.host,
        g._replace(directions=g.directions[kept], variances=g.variances[kept]),
        rank,
    )
    if not problem.run_from_host(candidates.assess, None, g, 0).elbo > outcome.elbo:
        return outcome
    fresh = problem.run_from_host(candidates.assess, None, g, problem.new_index())
    return (
        outcome._replace(gaussian=g, elbo=fresh.elbo)
        if fresh.elbo > -math.inf
        else outcome
    )
