"""Whether draws are right, judged by their worst coordinate and by their tails.

A reference is a table of marginal quantiles, `[len(LEVELS), p]`.
"""

from __future__ import annotations

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from benchmarks.common.arrays import Floats

LEVELS = (np.arange(200) + 0.5) / 200
LARGEST_ERROR = 0.25
TAIL = 0.05
# A tail's share of 400 independent draws has an sd of 0.011.
LEAST_IN_TAIL, MOST_IN_TAIL = 0.012, 0.11


class Score(NamedTuple):
    """How far some draws are from a reference.

    Attributes:
        error: The worst coordinate's 1-Wasserstein distance, in reference sds.
        tails_right: Whether each 5% tail of each coordinate holds about its share.
    """

    error: float
    tails_right: bool

    @property
    def right(self) -> bool:
        return self.error <= LARGEST_ERROR and self.tails_right


NO_ANSWER = Score(math.inf, tails_right=False)


def judge(draws: Floats, reference: Floats) -> Score:
    """Score equally weighted draws, `[n, p]`."""
    if draws.ndim != 2 or reference.shape != (len(LEVELS), draws.shape[1]):
        raise ValueError(f"cannot judge {draws.shape} draws by {reference.shape}")
    if not np.isfinite(draws).all():
        return NO_ANSWER
    # The distance is the area between the two quantile functions.
    gaps = np.abs(np.quantile(draws, LEVELS, axis=0) - reference)
    errors = gaps.mean(axis=0) / reference.std(axis=0)
    low, high = np.quantile(reference, [TAIL, 1 - TAIL], axis=0, method="hazen")
    shares = np.mean([draws < low, draws > high], axis=1)
    tails_right = shares.min() >= LEAST_IN_TAIL and shares.max() <= MOST_IN_TAIL
    return Score(float(errors.max()), bool(tails_right))


def quantiles(draws: Floats) -> Floats:
    """Condense exact draws, or a finer table of quantiles, into a reference."""
    return np.quantile(draws, LEVELS, axis=0, method="hazen")


def weighted_quantiles(points: Floats, log_weights: Floats) -> Floats:
    """Condense weighted points, `[n, p]`, into a reference."""
    weights = np.exp(log_weights - log_weights.max())

    def of_column(column: Floats) -> Floats:
        values, index = np.unique(column, return_inverse=True)
        mass = np.bincount(index, weights) / weights.sum()
        return np.interp(LEVELS, np.cumsum(mass) - mass / 2, values)

    return np.column_stack([of_column(column) for column in points.T])


def normal_quantiles(mean: Floats, sd: Floats) -> Floats:
    return mean + np.outer([NormalDist().inv_cdf(level) for level in LEVELS], sd)
