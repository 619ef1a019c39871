"""Stage 4: importance sampling, repeated from the weighted moments while that pays."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from anygauss._backend.protocol import Array
from anygauss._density.problem import Problem
from anygauss._distributions import factored, smoothing
from anygauss._distributions.factored import Factored
from anygauss._distributions.smoothing import Smoothed
from anygauss._inference.proposals import Mixture, propose

_MOST_BATCHES = 3
_GOOD_SHARE = 0.5
"""Of the proposals, the effective share at which another batch gains too little."""


class Batch(NamedTuple):
    """Weighted proposals, and the mixture that made them."""

    mixture: Mixture
    theta: Array
    log_weights: Array
    smoothed: Smoothed


class _State(NamedTuple):
    best: Batch
    active: Array
    batches: Any


def weigh(problem: Problem, mixture: Mixture, rows: int, wanted: Array) -> Batch:
    """Give the best of a few batches of proposals."""
    ops, xp, dim = problem.ops, problem.xp, problem.dim

    def draw(mixture: Mixture, index: Any, wanted: Array) -> Batch:
        theta, log_weights = propose(
            problem, mixture, rows, defensive=True, batch=index, wanted=wanted
        )
        smoothed = smoothing.smooth(ops, log_weights)
        return Batch(mixture, theta, log_weights, smoothed)

    if mixture.components.variances.shape[-1] < dim:
        # Weights teach too little in so many dimensions.
        return draw(mixture, 0, wanted)

    def worth(batch: Batch) -> Array:
        ess = batch.smoothed.ess
        return xp.where(batch.smoothed.reliable, ess, ess / 3)

    def one_batch(state: _State) -> _State:
        best = state.best
        adapts = state.active & (state.batches > 0)
        mixture = problem.when(
            adapts, lambda: _match_moments(problem, best), best.mixture
        )
        batch = draw(mixture, state.batches, state.active)
        better = state.active & (worth(batch) > worth(best))
        helped = worth(batch) > 1.2 * worth(best)
        best = ops.select(better, batch, best)
        learnable = (mixture.count == 1) & (best.smoothed.ess > 2 * dim)
        active = state.active & helped & learnable & (worth(best) < _GOOD_SHARE * rows)
        return _State(best, active, state.batches + 1)

    return problem.loop(
        lambda state: state.active & (state.batches < _MOST_BATCHES),
        one_batch,
        _State(unweighed(problem, mixture, rows), wanted, 0),
    ).best


def unweighed(problem: Problem, mixture: Mixture, rows: int) -> Batch:
    """Make a batch with no weight, which any other would beat."""
    ops, lead = problem.ops, problem.lead
    none, no = ops.full((*lead, rows), -math.inf), ops.flags(lead, False)
    smoothed = Smoothed(none, ops.full(lead, math.inf), ops.full(lead, 0.0), no)
    theta = problem.xp.broadcast_to(ops.full((), 0.0), (*lead, rows, problem.dim))
    return Batch(mixture, theta, none, smoothed)


def leading(problem: Problem, mixture: Mixture) -> Factored:
    """Give the heaviest component."""
    return problem.ops.pick(mixture.components, mixture.owners[..., 0])


def _match_moments(problem: Problem, batch: Batch) -> Mixture:
    """Move a lone component towards the weighted moments, as far as their ESS warrants."""
    ops, xp, eye = problem.ops, problem.xp, problem.ops.eye(problem.dim)
    g, ess = leading(problem, batch.mixture), batch.smoothed.ess
    weights = xp.exp(batch.smoothed.log_weights)
    z = factored.whiten(g, batch.theta)
    mean = weights[..., None, :] @ z
    covariance = (z * weights[..., None]).mT @ z - mean.mT * mean
    trust = (ess / (ess + 4 * problem.dim))[..., None, None]
    variances, axes = xp.linalg.eigh(ops.finite(eye + trust * (covariance - eye)))
    root = xp.sqrt(xp.maximum(variances, 0.1))[..., None] * axes.mT
    root = factored.stretch(g, root, 0.5) * g.scale[..., None, :]
    centre = factored.color(g, ops.finite(trust * mean))[..., 0, :]
    matched = factored.from_square_root(ops, centre, root)
    axis, components = len(problem.lead), batch.mixture.components
    first = ops.arange(components.mean.shape[-2]) == 0
    first = xp.broadcast_to(first, components.mean.shape[:-1])
    return batch.mixture._replace(
        components=ops.select(first, ops.expand(matched, axis), components)
    )
