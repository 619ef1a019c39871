"""Where paths begin."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from anygauss._backend.protocol import Array
from anygauss._backend.random import Stream
from anygauss._density.problem import Problem
from anygauss._optimize import lbfgs
from anygauss._tuning import SCOUT_RADII

DEFAULT_JITTER = 2.0


class Spread(NamedTuple):
    """How paths start around `init`.

    Attributes:
        paths: The method's own. The first starts at `init`, and the rest within `jitter`.
        scouts: Those after them, which only look for other modes.
    """

    paths: int
    jitter: float
    scouts: int


def begin(
    problem: Problem, starts: Array, spread: Spread | None, history: int
) -> lbfgs.Path:
    """Set paths up at `[..., paths, d]` starts, or spread around the one row of `init`."""
    ops, xp, dim = problem.ops, problem.xp, problem.dim
    if spread is None:
        return lbfgs.start(problem, starts, xp.zeros_like(starts), history)
    # Each climb then costs as much as a thousand proposals.
    if problem.density.differenced:
        spread = spread._replace(scouts=max(spread.scouts - 2, 0))
    uniforms = problem.random.uniform(Stream.JITTER, (spread.paths, dim), by_row=True)
    widths = ops.array([[0.0]] + [[spread.jitter]] * (spread.paths - 1))
    # Where the method has fewer paths than Stan's usual four, scouts make them up.
    usual = [1.0] * max(4 - spread.paths, 0)
    radii = np.array([*usual, *np.repeat(SCOUT_RADII, 2)])[: spread.scouts]
    reach = ops.array(radii[:, None] * (spread.jitter or DEFAULT_JITTER))
    scouts = xp.flip(mirrored(problem, spread.scouts, 0), axis=0) * reach
    offsets = xp.concat([widths * (2 * uniforms - 1), scouts])
    shape = (*problem.batch_shape, *offsets.shape)
    origins, offsets = xp.broadcast_to(starts, shape), xp.broadcast_to(offsets, shape)
    return lbfgs.start(problem, origins, offsets, history)


def mirrored(problem: Problem, count: int, index: Array | int) -> Array:
    """Draw `[count, d]` uniforms on ±1, in mirrored pairs: one on each side of any divide."""
    xp, pairs = problem.xp, -(-count // 2)
    half = 2 * problem.random.uniform(Stream.SCOUTS, (pairs, problem.dim), index) - 1
    return xp.reshape(xp.stack([half, -half], axis=1), (2 * pairs, problem.dim))[
        :count, :
    ]
