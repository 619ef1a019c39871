"""Looking around the fitted Gaussians for density that none of them explains."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from anygauss._backend.protocol import Array
from anygauss._density.problem import Problem, Stream
from anygauss._distributions import factored
from anygauss._inference.proposals import Mixture

PROBED_UP_TO = 50
"""The dimension past which random points have no hope of finding another mode."""

_ROWS_PER_SLOT = 32
_SUSPICIOUS = 0.2


def probe(
    problem: Problem, mixture: Mixture, count: int, index: Any, wanted: Array
) -> tuple[Array, Array]:
    """Give `count` points worth climbing from, and whether any of them is.

    Far from the means the Gaussians predict a steep fall. A point where the density has
    fallen much less lies in a heavy tail, or else on the slope of another mode.
    """
    ops, xp, lead, dim = problem.ops, problem.xp, problem.lead, problem.dim
    slots, components = mixture.owners.shape[-1], mixture.components
    shape = (*lead, slots, _ROWS_PER_SLOT, dim)
    # The first point of each slot is its mean.
    widths = np.append(0, np.geomspace(1.2, 8, _ROWS_PER_SLOT - 1))[:, None]
    z = problem.random.normal(Stream.PROBE, shape, index) * ops.array(widths)
    theta = factored.color(ops.take(components, mixture.owners), z)
    values = problem.density(theta, wanted[..., None, None])
    falls = xp.reshape(values[..., :1] - values, (*lead, -1))
    theta = xp.reshape(theta, (*lead, -1, dim))

    def nearer(state: tuple[Any, Array]) -> tuple[Any, Array]:
        component = ops.pick(components, (ops.counter(lead) + state[0]) % mixture.count)
        predicted = factored.squared_distance(ops, component, theta) / 2
        return state[0] + 1, xp.minimum(state[1], predicted)

    most = problem.known(xp.max(mixture.count))
    start = 0, xp.full_like(falls, math.inf)
    _, predicted = problem.loop(lambda state: state[0] < most, nearer, start)
    surprise = ops.finite((predicted - falls - 2) / (predicted + dim), -math.inf)
    chosen = ops.backend.largest(surprise, min(count, surprise.shape[-1]))
    chosen = xp.take(chosen, ops.arange(count) % chosen.shape[-1], axis=-1)
    return ops.take(theta, chosen), wanted & (xp.max(surprise, axis=-1) > _SUSPICIOUS)
