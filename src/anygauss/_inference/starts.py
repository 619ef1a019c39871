"""Where paths begin."""

from __future__ import annotations

from typing import NamedTuple

from anygauss._backend.protocol import Array
from anygauss._density.problem import Problem, Stream
from anygauss._optimize import lbfgs


class Spread(NamedTuple):
    """How many paths there are, and how far around `init` all but the first start."""

    paths: int
    jitter: float


def begin(
    problem: Problem, starts: Array, spread: Spread | None, history: int
) -> lbfgs.Path:
    """Set paths up at `[paths, d]` starts, or spread around the one row of `init`."""
    ops, xp = problem.ops, problem.xp
    if spread is None:
        return lbfgs.start(problem, starts, xp.zeros_like(starts), history)
    shape = (spread.paths, problem.dim)
    offsets = 2 * problem.random.uniform(Stream.JITTER, shape, by_row=True) - 1
    widths = ops.array([[0.0]] + [[spread.jitter]] * (spread.paths - 1))
    return lbfgs.start(
        problem, xp.broadcast_to(starts, shape), widths * offsets, history
    )
