"""The end that all methods share: weigh proposals, judge the weights, and resample."""

from __future__ import annotations

import math
from typing import NamedTuple

from anygauss._backend.protocol import Array
from anygauss._density.problem import Problem, Stream
from anygauss._distributions import resampling, smoothing
from anygauss._distributions.smoothing import Smoothed
from anygauss._errors import Status
from anygauss._inference import proposals
from anygauss._inference.outcome import Concern, Outcome, PathRecord, Sample

_TEMPERED_SHARE = 0.1
"""Of the proposals, the effective share that tempering leaves."""


class Sampling(NamedTuple):
    """How many draws are wanted, from how many proposals."""

    draws: int
    proposals: int


def finish(
    problem: Problem,
    paths: PathRecord,
    sampling: Sampling,
    log_mass: Array,
    defensive: Array | bool = False,
) -> Outcome:
    """Sample from the paths' Gaussians, each the more the larger its `log_mass`."""
    outcome = best_of(problem, paths)
    if not sampling.draws:
        return outcome
    ops, count = problem.ops, paths.elbo.shape[-1]
    slots = 1 if count == 1 else max(proposals.SLOTS, count)
    mixture = proposals.allocate(ops, paths.gaussian, log_mass, slots)
    theta, log_weights = proposals.propose(
        problem, mixture, sampling.proposals, defensive=defensive
    )
    smoothed = smoothing.smooth(ops, log_weights)
    chosen = resample(problem, smoothed, sampling.draws)
    return judge(
        problem, outcome, theta, log_weights, smoothed, ops.take(theta, chosen)
    )


def best_of(problem: Problem, paths: PathRecord) -> Outcome:
    """Give the outcome that stops at the Gaussians."""
    ops, xp = problem.ops, problem.xp
    gaussian, elbo = ops.pick(
        (paths.gaussian, paths.elbo), xp.argmax(paths.elbo, axis=-1)
    )
    zero = ops.counter(problem.lead)
    outcome = Outcome(gaussian, elbo, paths, zero, zero, None, None)
    flat = (paths.status == int(Status.FLAT)) | (paths.elbo == -math.inf)
    outcome = doubt_where(
        problem, outcome, xp.all(flat, axis=-1) & (elbo > -math.inf), Concern.FLAT
    )
    return fail_where(problem, outcome, elbo == -math.inf, Status.NO_APPROXIMATION)


def fail_where(
    problem: Problem, outcome: Outcome, failed: Array, why: Status
) -> Outcome:
    """Mark an outcome as no result at all."""
    return outcome._replace(status=problem.xp.where(failed, int(why), outcome.status))


def doubt_where(
    problem: Problem, outcome: Outcome, mask: Array, why: Concern
) -> Outcome:
    """Add a concern."""
    concerns = outcome.concerns
    return outcome._replace(
        concerns=problem.xp.where(mask, concerns | int(why), concerns)
    )


def least_ess(proposals: int) -> float:
    """Give the ESS under which weights are unreliable, whatever k̂ says."""
    return min(100, proposals / 10)


def resample(problem: Problem, smoothed: Smoothed, draws: int) -> Array:
    """Choose rows by weight. Unreliable weights are tempered, lest the draws collapse."""
    log_weights = smoothed.log_weights
    rows = log_weights.shape[-1]
    wanted = rows * _TEMPERED_SHARE
    weak = ~smoothed.reliable | (smoothed.ess < least_ess(rows))
    log_weights = problem.when(
        weak & (smoothed.ess < wanted),
        lambda: resampling.temper(
            problem.ops, log_weights, problem.xp.full_like(smoothed.ess, wanted)
        ),
        log_weights,
    )
    uniforms = problem.random.uniform(Stream.RESAMPLE, (*problem.lead, draws))
    return resampling.systematic(problem.ops, log_weights, uniforms)


def judge(
    problem: Problem,
    outcome: Outcome,
    theta: Array,
    log_weights: Array,
    smoothed: Smoothed,
    draws: Array,
) -> Outcome:
    """Attach the sample, and the verdict of its untempered weights."""
    rows = log_weights.shape[-1]
    evidence = problem.ops.logsumexp(log_weights) - math.log(rows)
    for mask, concern in (
        (~smoothed.reliable, Concern.HEAVY_TAIL),
        (smoothed.ess < least_ess(rows), Concern.FEW_EFFECTIVE),
        # Weights that are mostly rounding look equal, and so perfect.
        (problem.density.noise(evidence) > 0.5, Concern.NOISE),
    ):
        outcome = doubt_where(problem, outcome, mask, concern)
    outcome = fail_where(
        problem, outcome, evidence == -math.inf, Status.NO_APPROXIMATION
    )
    sample = Sample(theta, log_weights, draws, smoothed.pareto_k, smoothed.ess)
    return outcome._replace(sample=sample, log_evidence=evidence)
