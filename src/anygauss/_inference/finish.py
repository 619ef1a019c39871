"""The end that all methods share: weigh proposals, resample, and judge."""

from __future__ import annotations

import math
from typing import NamedTuple

from anygauss._backend.ops import Ops
from anygauss._backend.protocol import Array
from anygauss._backend.random import Stream
from anygauss._density.problem import Problem
from anygauss._distributions import factored, resampling, smoothing
from anygauss._distributions.smoothing import Smoothed
from anygauss._errors import Status
from anygauss._inference import hazards, scouting
from anygauss._inference.mixture import (
    Mixture,
    allocate,
    heaviest_component,
    log_heights,
)
from anygauss._inference.modes import Ends
from anygauss._inference.outcome import ConcernKind, Outcome, PathRecord, Sample
from anygauss._inference.proposals import Batch, propose
from anygauss._tuning import NEGLIGIBLE, RAISED_MASS, UNSEEN_MASS

_TEMPERED_SHARE = 0.1
"""Of the proposals, the effective share that tempering leaves."""

_WIDENING = 2.2
"""The factor by which weighting may raise a variance. At 2 a normal's weights lose their
own variance; the rest allows for the estimate's noise."""


class Sampling(NamedTuple):
    """How many draws are wanted, from how many proposals."""

    draws: int
    proposals: int


def finish(
    problem: Problem,
    paths: PathRecord,
    sampling: Sampling,
    log_mass: Array,
    own: Ends,
    scouts: Ends,
    defence: Array | None = None,
) -> Outcome:
    """End `pathfinder`, `laplace` or `advi`.

    Args:
        log_mass: The larger it is, the more proposals a path's Gaussian makes.
        own: The modes that the Gaussians stand for.
        scouts: The ends of other climbs.
    """
    ops, xp = problem.ops, problem.xp
    outcome, mixture = best_of(problem, paths), allocate(ops, paths.gaussian, log_mass)
    outcome, evidence = doubt_divergence(ops, outcome, scouts), outcome.elbo
    if sampling.draws:
        batch = propose(problem, mixture, sampling.proposals, defence=defence)
        smoothed = smoothing.smooth(ops, batch.log_weights)
        outcome = with_sample(problem, outcome, batch, smoothed, sampling.draws)
        outcome = judge_weights(ops, outcome, smoothed)
        evidence = outcome.log_evidence

    leads, unseen, _ = scouting.probe(problem, mixture, evidence)
    far = scouting.follow(problem, heaviest_component(ops, mixture), evidence, leads)
    ends = ops.join([scouts, far], 0)
    others = scouting.rivals(problem, mixture, own, ends)
    # Without a Gaussian there, a mode's mass is judged by its height and rough width.
    masses = (
        ends.value + xp.sum(xp.log(ends.scale), axis=-1) for ends in (others, own)
    )
    theirs, ours = map(xp.max, masses)
    higher = xp.max(others.value) > xp.max(own.value) - NEGLIGIBLE
    outcome = outcome.doubted(
        ops, higher | (theirs > ours - NEGLIGIBLE), ConcernKind.OTHER_MODES
    )
    tops = xp.where(ends.status == int(Status.CONVERGED), ends.value, -math.inf)
    short = (xp.max(tops) > xp.max(own.value) + NEGLIGIBLE) & ~higher
    outcome = outcome.doubted(ops, short, ConcernKind.MODE_NOT_REACHED)
    if not sampling.draws:
        return outcome

    tails = unseen > evidence + math.log(UNSEEN_MASS)
    outcome = outcome.doubted(ops, tails & (outcome.concerns == 0), ConcernKind.NARROW)
    uneven = (outcome.concerns == 0) & (smoothed.ess < 0.8 * sampling.proposals)
    nowhere = ops.flags((problem.dim,), False)
    narrow = problem.when(
        uneven, lambda: _too_narrow(ops, mixture, batch, smoothed), nowhere
    )
    outcome = outcome.doubted(ops, xp.any(narrow), ConcernKind.NARROW, narrow)
    error = xp.where(outcome.concerns == 0, outcome.log_evidence_se, math.inf)
    return outcome._replace(log_evidence_se=error)


def best_of(problem: Problem, paths: PathRecord) -> Outcome:
    """Give the outcome that stops at the Gaussians."""
    ops, xp = problem.ops, problem.xp
    gaussian, elbo = ops.pick(
        (paths.gaussian, paths.elbo), xp.argmax(paths.elbo, axis=-1)
    )
    zero = ops.int_full(problem.batch_shape)
    nobody = ops.int_full(tuple(gaussian.mean.shape))
    outcome = Outcome(gaussian, elbo, paths, zero, zero, nobody)
    flat = (paths.status == int(Status.FLAT)) | (paths.elbo == -math.inf)
    ridge = hazards.degenerate(problem, gaussian)
    ignored = xp.all(flat, axis=-1)
    widest = gaussian.scale == xp.max(gaussian.scale, axis=-1, keepdims=True)
    improper = (ignored | xp.any(ridge, axis=-1)) & (elbo > -math.inf)
    outcome = outcome.doubted(
        ops, improper, ConcernKind.IMPROPER, ridge | (widest & ignored[..., None])
    )
    coarse = hazards.unresolved(problem, gaussian)
    outcome = outcome.doubted(
        ops, xp.any(coarse, axis=-1) & ~improper, ConcernKind.RESOLUTION, coarse
    )
    # Weights that are mostly rounding would look equal, and so perfect.
    outcome = outcome.doubted(
        ops, (problem.density.noise(elbo) > 0.5) & ~improper, ConcernKind.NOISE
    )
    return outcome.failed(ops, elbo == -math.inf, Status.NO_APPROXIMATION)


def doubt_divergence(ops: Ops, outcome: Outcome, ends: Ends) -> Outcome:
    """Take in climbs that rose without bound. If all did, there is no posterior."""
    xp, diverged = ops.xp, ends.status == int(Status.DIVERGED)
    outcome = outcome.doubted(ops, xp.any(diverged, axis=-1), ConcernKind.IMPROPER)
    return outcome.failed(ops, xp.all(diverged, axis=-1), Status.NO_APPROXIMATION)


def least_ess(proposals: int) -> float:
    """Give the ESS under which weights are unreliable, whatever k̂ says."""
    return min(100, proposals / 10)


def judge_weights(ops: Ops, outcome: Outcome, smoothed: Smoothed) -> Outcome:
    """Add what the untempered weights say against themselves."""
    few = smoothed.ess < least_ess(smoothed.log_weights.shape[-1])
    outcome = outcome.doubted(ops, ~smoothed.reliable, ConcernKind.HEAVY_TAIL)
    return outcome.doubted(ops, few, ConcernKind.LOW_ESS)


def with_sample(
    problem: Problem,
    outcome: Outcome,
    batch: Batch,
    smoothed: Smoothed,
    draws: int,
    arrangement: Array = None,
) -> Outcome:
    """Resample a batch, and attach the draws and the evidence.

    Args:
        arrangement: The order in which resampling steps through the proposals.
    """
    ops, xp, rows = problem.ops, problem.xp, batch.log_weights.shape[-1]
    if arrangement is None:
        chosen = _resample(problem, smoothed, draws)
    else:
        arranged = smoothed._replace(
            log_weights=ops.take(smoothed.log_weights, arrangement)
        )
        chosen = ops.take(arrangement, _resample(problem, arranged, draws))
    # Scrambled, since proposals come slot after slot. Their number is under 2³¹.
    hashes = xp.sin(ops.as_float(chosen) * 12.9898) * 437.585 % 1
    order = resampling.random_order(ops, hashes)
    sample = Sample(
        proposals=batch.theta,
        log_weights=batch.log_weights,
        draws=ops.take(batch.theta, chosen),
        pareto_k=smoothed.pareto_k,
        weights_ess=smoothed.ess,
        ess=smoothed.ess,
        chains=ops.int_full(problem.batch_shape),
        order=order,
        diverging=ops.flags(tuple(order.shape), False),
        r_hat=ops.full(problem.batch_shape, math.nan),
    )
    evidence = resampling.log_mean(ops, batch.log_weights)
    size = resampling.effective_size(
        ops, batch.log_weights - evidence[..., None] - math.log(rows)
    )
    error = xp.sqrt(xp.maximum(1 / size - 1 / rows, 0.0)) + problem.density.noise(
        evidence
    )
    outcome = outcome._replace(
        sample=sample, log_evidence=evidence, log_evidence_se=error
    )

    cut = hazards.cut_by_rounding(problem, None, sample.draws)
    outcome = outcome.doubted(ops, xp.any(cut, axis=-1), ConcernKind.IMPROPER, cut)
    raised = hazards.raised_mass(problem, None, outcome.gaussian, batch)
    outcome = outcome.doubted(ops, raised > RAISED_MASS, ConcernKind.EXCEPTIONS)
    return outcome.failed(ops, evidence == -math.inf, Status.NO_APPROXIMATION)


def _resample(problem: Problem, smoothed: Smoothed, draws: int) -> Array:
    """Choose rows by weight. Unreliable weights are tempered, lest the draws collapse."""
    xp, log_weights = problem.xp, smoothed.log_weights
    rows = log_weights.shape[-1]
    enough = xp.full_like(smoothed.ess, rows * _TEMPERED_SHARE)
    weak = ~smoothed.reliable | (smoothed.ess < least_ess(rows))
    log_weights = problem.when(
        weak & (smoothed.ess < enough),
        lambda: resampling.temper(problem.ops, log_weights, enough),
        log_weights,
    )
    # If the budget allowed no weights, the Gaussians' own draws are the best there are.
    log_weights = xp.where(smoothed.ess[..., None] > 0, log_weights, 0.0)
    uniforms = problem.random.uniform(Stream.RESAMPLE, (*problem.batch_shape, draws))
    return resampling.systematic(problem.ops, log_weights, uniforms)


def _too_narrow(ops: Ops, mixture: Mixture, batch: Batch, smoothed: Smoothed) -> Array:
    """Mark the coordinates of a direction that weighting widens far more than k̂ admits.

    The axes are tried, and the direction v along which the log ratios ℓ curve up most.
    For normal z, E[(ℓ − Eℓ) zzᵀ] is ℓ's Hessian, so power iteration on that finds v.
    """
    xp, g = ops.xp, mixture.components
    shares = xp.exp(log_heights(ops, mixture) + factored.log_normaliser(ops, g))
    centre = shares @ g.mean
    sd = xp.sqrt(shares @ (factored.variance(ops, g) + (g.mean - centre) ** 2))
    z, weights = (batch.theta - centre) / sd, xp.exp(smoothed.log_weights)
    ratios = xp.maximum(smoothed.log_weights, xp.max(smoothed.log_weights) - 20)
    ratios = ratios - ops.mean(ratios)
    # Multiplying by the weights as well keeps the iteration off downward curvature.
    direction = ops.pick(z, xp.argmax(weights))
    for factors in (ratios, weights, ratios, ratios):
        direction = (factors * (z @ direction)) @ z
        direction = direction / xp.sqrt(ops.dot(direction, direction))
    axis = (direction / sd)[None, None, :]
    within = xp.sum(factored.whiten_gradient(g, axis) ** 2, axis=(-2, -1))
    variance = shares @ (within + ((g.mean - centre) @ axis[0, 0, :]) ** 2)
    along = weights @ (z @ direction) ** 2 > _WIDENING * variance
    main = xp.abs(direction) > xp.max(xp.abs(direction)) / 2
    return (weights @ (z * z) > _WIDENING) | (along & main)
