"""Stage 3: looking around the fitted Gaussians for density that none of them explains."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from anygauss._backend.protocol import Array
from anygauss._density.problem import Problem, Stream
from anygauss._distributions import factored
from anygauss._distributions.factored import Factored
from anygauss._inference.fit.search import Found, count_modes
from anygauss._inference.proposals import Mixture, log_heights, taking_part

PROBED_UP_TO = 50
"""The dimension past which random points have no hope of finding another mode."""

_WIDTHS = np.append(0, np.geomspace(1.3, 6, 15))
"""Those of a slot's points, in sds. The first is its mean."""

_REACHES = np.geomspace(0.25, 0.55, 28)
"""The sds of the points that a slot puts around the start, as shares of the jitter."""

_MOST_VOLLEYS = 8
_SUSPICIOUS, _STRIKING = 0.2, 0.5
"""Shares of the predicted fall that failed to happen."""

_OUTLYING = math.log(3)
"""How far above the mean weight the largest must be, to be worth a climb."""


class Shoulder(NamedTuple):
    """A place to start a wide Gaussian from, if one was `seen`: mass with no mode."""

    position: Array
    scale: Array
    seen: Array


class _Best(NamedTuple):
    """The most surprising points so far, and the prediction's usual error."""

    theta: Array
    surprise: Array
    usual: Array
    volleys: Any


def probe(
    problem: Problem,
    mixture: Mixture,
    found: Found,
    jitter: float,
    wanted: Array,
) -> tuple[Array, Array, Shoulder]:
    """Give a round of points to climb from, whether that is worth it, and any shoulder.

    Far from the means the Gaussians predict a steep fall. A point where the density has
    fallen much less lies in a heavy tail, on the slope of another mode, or on a wide
    shoulder that no climb would stop at.
    """
    ops, xp, lead, dim = problem.ops, problem.xp, problem.lead, problem.dim
    own, count = ops.take(mixture.components, mixture.owners), found.leads.shape[-2]
    active = taking_part(problem, mixture)
    heights = log_heights(ops, mixture)[..., None, : active.mean.shape[-2], None]
    distances = factored.distance_table(ops, active)
    several = count_modes(problem, found) > 1  # Then more are likely.
    volleys = ops.real(wanted) * (1 + (_MOST_VOLLEYS - 1) * ops.real(several))

    def volley(best: _Best) -> _Best:
        due = best.volleys < volleys
        index = xp.max(found.rounds) * _MOST_VOLLEYS + best.volleys
        offsets = _offsets(problem, own, found.origins[..., :1, :], jitter, index)
        theta = own.mean[..., None, :] + offsets
        values = problem.density(theta, due[..., None, None])
        terms = ops.finite(heights - distances(own.mean, offsets) / 2, -math.inf)
        falls, predicted = (
            xp.reshape(x[..., :1] - x, (*lead, -1))
            for x in (values, ops.logsumexp(terms, axis=-2))
        )
        size = xp.abs(predicted) + dim
        surprise = ops.finite((predicted - falls - 2) / size, -math.inf)
        errors = ops.finite(xp.abs(predicted - falls) / size)
        usual = xp.maximum(best.usual, xp.sum(errors, axis=-1) / errors.shape[-1])
        new = xp.reshape(theta, (*lead, -1, dim)), surprise
        theta, surprise = ops.join([best[:2], new], len(lead))
        leaders = ops.take((theta, surprise), ops.backend.largest(surprise, count))
        return _Best(*leaders, usual, best.volleys + 1)

    nothing = ops.full((*lead, count), -math.inf)
    start = _Best(found.origins, nothing, ops.full(lead, 0.0), 0)
    leads, surprise, usual, _ = problem.loop(
        lambda s: s.volleys < volleys, volley, start
    )
    # The better the Gaussians predict in general, the less it takes to stand out.
    greatest = surprise[..., 0]
    suspicious = wanted & (greatest > xp.minimum(5 * usual, _SUSPICIOUS))
    heaviest = ops.pick(mixture.components, mixture.owners[..., 0])
    scale = 2.5 * factored.conditional_scale(ops, heaviest)
    shoulder = Shoulder(leads[..., 0, :], scale, wanted & (greatest > _STRIKING))
    return leads, suspicious, shoulder


def _offsets(
    problem: Problem, own: Factored, init: Array, jitter: float, index: Any
) -> Array:
    """Place points around each slot's mean; and around the start, if that is close by.

    The start says where modes are expected, and a narrow one's basin may be far too
    small for the paths to have met it.
    """
    ops, xp, dim, split = problem.ops, problem.xp, problem.dim, len(_WIDTHS)
    shape = (*own.mean.shape[:-1], split + len(_REACHES), dim)
    z = problem.random.normal(Stream.PROBE, shape, index)
    widths = ops.array(
        np.append(_WIDTHS, np.resize(_WIDTHS[1:], len(_REACHES)))[:, None]
    )
    offsets = factored.offsets(own, z * widths)
    start = init[..., None, :, :]
    close = factored.squared_distance(ops, own, start) < 100 + 10 * dim
    reaches = ops.array(jitter * np.append(0 * _WIDTHS, _REACHES)[:, None])
    around = start - own.mean[..., None, :] + reaches * z
    return xp.where(close[..., None] & (reaches > 0), around, offsets)


def outliers(
    problem: Problem, theta: Array, log_weights: Array, count: int
) -> tuple[Array, Array]:
    """Give the heaviest proposals, and whether they may lie on another mode's slope."""
    ops, xp, rows = problem.ops, problem.xp, log_weights.shape[-1]
    mean = ops.logsumexp(log_weights) - math.log(rows)
    heaviest = ops.backend.largest(log_weights, min(count, rows))
    chosen = xp.take(heaviest, ops.arange(count) % min(count, rows), axis=-1)
    return ops.take(theta, chosen), xp.max(log_weights, axis=-1) > mean + _OUTLYING
