"""Whether importance weights are enough, and the draws that they give."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from anygauss._backend.protocol import Array
from anygauss._density.problem import Problem
from anygauss._distributions import factored, ordering, resampling, smoothing
from anygauss._distributions.factored import Factored
from anygauss._fit.candidates import Candidate, scale_dependence
from anygauss._inference import finish
from anygauss._inference.finish import Sampling
from anygauss._inference.mixture import Mixture
from anygauss._inference.outcome import Outcome, Sample
from anygauss._inference.proposals import propose
from anygauss._tuning import (
    BOUNDED_WEIGHT,
    EVEN_SHARE,
    EVEN_SHARE_DIFFERENCED,
    SCALE_DEPENDENCE,
)


class Wanted(NamedTuple):
    """The draws, the proposals, and the least effective size of the draws."""

    sampling: Sampling
    min_ess: float


def least_share(problem: Problem) -> float:
    """Give the effective share of the proposals at which weights are enough."""
    return EVEN_SHARE_DIFFERENCED if problem.density.differenced else EVEN_SHARE


def promising(problem: Problem, last: bool, candidate: Candidate) -> Array:
    """Say whether weights may be enough, before any are paid for.

    Normal log ratios of variance v leave an effective share of e⁻ᵛ. Where chains cost no
    more than the proposals, only half that v is risked. Where they are dear or this is the `last`
    resort, thrice is, since ratios are often skewed towards the low ones, which do no harm.
    """
    allowance = 3.0 if last or problem.density.differenced else 0.5
    close = candidate.log_ratio_variance < -allowance * math.log(least_share(problem))

    def level() -> Array:
        return scale_dependence(problem, None, candidate.gaussian) < SCALE_DEPENDENCE

    return problem.when(close, level, close)


def weigh(
    problem: Problem, wanted: Wanted, outcome: Outcome, mixture: Mixture, index: Any
) -> tuple[Outcome, Array]:
    """Give an outcome the draws of one batch of proposals, and say whether they will do."""
    ops, xp, (draws, rows) = problem.ops, problem.xp, wanted.sampling
    batch = propose(problem, mixture, rows, defence=1.0, index=index)
    smoothed = smoothing.smooth(ops, batch.log_weights)
    # Over many data sets, the sort would take a large part of each one's time.
    worth_sorting = problem.dim <= ordering.MOST_DIMENSIONS and not problem.batch_shape
    curve = ordering.along_curve(ops, batch.theta) if worth_sorting else None
    outcome = finish.with_sample(problem, outcome, batch, smoothed, draws, curve)
    sample: Any = outcome.sample
    size = resampling.distinct_size(ops, smoothed.log_weights, draws)
    bounded = xp.max(batch.log_weights, axis=-1) < outcome.log_evidence + math.log(
        BOUNDED_WEIGHT
    )
    # Under k̂ = 1/2 the weights have a variance, and so the standard errors are true.
    light = bounded | (smoothed.reliable & (smoothed.pareto_k < 0.5))
    even = (
        light & (smoothed.ess >= least_share(problem) * rows) & (size >= wanted.min_ess)
    )
    enough = even & (smoothed.ess >= finish.least_ess(1000) / 2)
    return outcome._replace(sample=sample._replace(ess=size)), enough


def unweighed(problem: Problem, outcome: Outcome, sampling: Sampling) -> Outcome:
    """Give an outcome a sample of the right shapes, for a branch that draws none."""
    ops, shape, (draws, rows) = problem.ops, problem.batch_shape, sampling
    nothing, unknown = ops.full((), math.nan), ops.full(shape, math.nan)
    sample = Sample(
        proposals=ops.xp.broadcast_to(nothing, (*shape, rows, problem.dim)),
        log_weights=ops.full((*shape, rows), -math.inf),
        draws=ops.xp.broadcast_to(nothing, (*shape, draws, problem.dim)),
        pareto_k=unknown,
        weights_ess=ops.full(shape, 0.0),
        ess=ops.full(shape, 0.0),
        chains=ops.int_full(shape),
        order=ops.int_full((*shape, draws)),
        diverging=ops.flags((*shape, draws), False),
        r_hat=unknown,
    )
    return outcome._replace(
        sample=sample, log_evidence=outcome.elbo, log_evidence_se=unknown
    )


def match_moments(
    problem: Problem, _: None, g: Factored, theta: Array, log_weights: Array
) -> Factored:
    """Move a dense Gaussian towards the weighted moments, as far as their ESS warrants."""
    ops, xp, eye = problem.ops, problem.xp, problem.ops.eye(problem.dim)
    smoothed = smoothing.smooth(ops, log_weights)
    weights, z = xp.exp(smoothed.log_weights), factored.whiten(g, theta)
    mean = weights[None, :] @ z
    covariance = (z * weights[:, None]).mT @ z - mean.mT * mean
    # A covariance's eigenvalues err by 2√(d/ESS), so the two are as good at ESS = 4d.
    trust = smoothed.ess / (smoothed.ess + 4 * problem.dim)
    variances, axes = xp.linalg.eigh(
        ops.replace_nonfinite(eye + trust * (covariance - eye))
    )
    root = xp.sqrt(xp.maximum(variances, 0.1))[:, None] * axes.mT
    centre = factored.color(g, ops.replace_nonfinite(trust * mean))[0, :]
    return factored.from_square_root(
        ops, centre, factored.stretch(g, root, 0.5) * g.scale
    )
