"""Stage 3: looking around the fitted Gaussians for density that none of them explains."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from anygauss._backend.protocol import Array
from anygauss._density.problem import Problem, Stream
from anygauss._distributions import factored
from anygauss._inference.proposals import Mixture, taking_part

PROBED_UP_TO = 50
"""The dimension past which random points have no hope of finding another mode."""

_ROWS_PER_SLOT = 32
_SUSPICIOUS, _STRIKING = 0.2, 0.5
"""Shares of the predicted fall that failed to happen."""


class Shoulder(NamedTuple):
    """A place to start a wide Gaussian from, if one was `seen`: mass with no mode."""

    position: Array
    scale: Array
    seen: Array


def probe(
    problem: Problem, mixture: Mixture, count: int, index: Any, wanted: Array
) -> tuple[Array, Array, Shoulder]:
    """Give `count` points to climb from, whether that is worth it, and any shoulder.

    Far from the means the Gaussians predict a steep fall. A point where the density has
    fallen much less lies in a heavy tail, on the slope of another mode, or on a wide
    shoulder that no climb would stop at.
    """
    ops, xp, lead, dim = problem.ops, problem.xp, problem.lead, problem.dim
    slots, components = mixture.owners.shape[-1], mixture.components
    shape = (*lead, slots, _ROWS_PER_SLOT, dim)
    # The first point of each slot is its mean.
    widths = np.append(0, np.geomspace(1.3, 6, _ROWS_PER_SLOT - 1))[:, None]
    z = problem.random.normal(Stream.PROBE, shape, index) * ops.array(widths)
    own = ops.take(components, mixture.owners)
    offsets = factored.offsets(own, z)
    theta = own.mean[..., None, :] + offsets
    values = problem.density(theta, wanted[..., None, None])
    falls = xp.reshape(values[..., :1] - values, (*lead, -1))
    theta = xp.reshape(theta, (*lead, -1, dim))
    table = factored.distance_table(ops, taking_part(problem, mixture))(
        own.mean, offsets
    )
    idle = ops.arange(table.shape[-2]) >= mixture.count[..., None]
    nearest = xp.min(xp.where(idle[..., None, :, None], math.inf, table), axis=-2)
    predicted = xp.reshape(nearest / 2, (*lead, -1))
    surprise = ops.finite((predicted - falls - 2) / (predicted + dim), -math.inf)
    chosen = ops.backend.largest(surprise, min(count, surprise.shape[-1]))
    chosen = xp.take(chosen, ops.arange(count) % chosen.shape[-1], axis=-1)
    # The better the Gaussians predict in general, the less it takes to stand out.
    errors = ops.finite(xp.abs(predicted - falls) / (predicted + dim))
    usual = xp.sum(errors, axis=-1) / errors.shape[-1]
    greatest, leads = xp.max(surprise, axis=-1), ops.take(theta, chosen)
    suspicious = wanted & (greatest > xp.minimum(5 * usual, _SUSPICIOUS))
    heaviest = ops.pick(components, mixture.owners[..., 0])
    scale = 2.5 * factored.conditional_scale(ops, heaviest)
    shoulder = Shoulder(leads[..., 0, :], scale, wanted & (greatest > _STRIKING))
    return leads, suspicious, shoulder
