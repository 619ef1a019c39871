"""The evidence from chains, by bridge sampling (Meng and Wong 1996).

Importance sampling needs the proposal to cover the target. A bridge between draws of
both needs only that they overlap.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from anygauss._backend.protocol import Array
from anygauss._backend.random import Stream
from anygauss._chains import flow
from anygauss._chains.diagnostics import effective_size
from anygauss._chains.hmc import Geometry
from anygauss._chains.pieces import log_share
from anygauss._density.problem import Problem
from anygauss._distributions.factored import HALF_LOG_2PI

_LEAST_OVERLAP = 10
"""The effective draws that each side must have in the bridge, for its error to be known."""


def propose(
    problem: Problem, rows: int, geometry: Geometry, index: Any
) -> tuple[Array, Array]:
    """Give draws of the flow, and their log ratios."""
    ops = problem.ops
    z = problem.random.normal(Stream.BRIDGE, (rows, problem.dim), index)
    theta, log_det, *_ = flow.push(ops, geometry.flow, z)
    value = problem.density(theta) + log_det
    if geometry.piece is not None:
        value = value + log_share(ops, geometry.piece, theta)[0]
    ratios = value + ops.dot(z, z) / 2 + problem.dim * HALF_LOG_2PI
    return theta, ops.replace_nonfinite(ratios, -math.inf)


def bridge(at_chains: Array, at_proposals: Array) -> tuple[float, float]:
    """Give the log evidence and its standard error, which is infinite if it cannot be known.

    The arguments are log ratios: at `[chains, draws]` states, and at `[n]` proposals.
    """
    if not np.isfinite(at_proposals).any():
        return float(np.min(at_chains)), math.inf
    odds = math.log(min(effective_size(at_chains), at_chains.size) / len(at_proposals))

    def terms(log_evidence: float) -> tuple[Array, Array]:
        """Give each draw's probability of having come from the other side."""
        chains, proposals = (x - log_evidence + odds for x in (at_chains, at_proposals))
        return np.exp(-np.logaddexp(0, chains)), np.exp(-np.logaddexp(0, -proposals))

    # The estimate balances the two sides, and their ratio is monotone in it.
    finite = np.append(at_chains, at_proposals[np.isfinite(at_proposals)])
    low, high = float(np.quantile(finite, 0.01)) - 30, float(finite.max()) + 30
    for _ in range(60):
        middle = (low + high) / 2
        of_chains, of_proposals = terms(middle)
        too_high = of_chains.mean() * math.exp(odds) > of_proposals.mean()
        low, high = (low, middle) if too_high else (middle, high)

    # Each side's mean has a relative variance (Frühwirth-Schnatter 2004).
    sides = (
        (of_chains, float(effective_size(of_chains))),
        (of_proposals, len(of_proposals)),
    )
    spreads = [side.var() / side.mean() ** 2 / size for side, size in sides]
    known = all(spread < 1 / _LEAST_OVERLAP for spread in spreads)
    return middle, math.sqrt(sum(spreads)) if known else math.inf
