"""How far a set of draws is from a posterior's reference draws."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from benchmarks.common.arrays import Floats

LEVELS = (np.arange(500) + 0.5) / 500  # Quantiles that stand in for many draws.


def error(draws: ArrayLike, reference: ArrayLike) -> float:
    """Mean marginal 1-Wasserstein distance, in reference standard deviations.

    Args:
        draws: Constrained, equally weighted draws, `[n, p]`.
        reference: Reference draws of the same quantities, `[m, p]`.

    Returns:
        The mean over the `p` columns, or infinity if any draw is not finite.
    """
    ours = np.asarray(draws, dtype=np.float64)
    theirs = np.asarray(reference, dtype=np.float64)
    if ours.ndim != 2 or ours.shape[1:] != theirs.shape[1:] or ours.size == 0:
        raise ValueError(
            f"expected [n, p] and [m, p], got {ours.shape}, {theirs.shape}"
        )
    if not np.isfinite(ours).all():
        return math.inf
    # The distance is the area between the two quantile functions. Both are step
    # functions, with steps at whole multiples of 1 / (n * m).
    n, m = len(ours), len(theirs)
    edges = np.union1d(np.arange(n + 1) * m, np.arange(m + 1) * n)
    starts, widths = edges[:-1], np.diff(edges) / (n * m)
    gaps = np.sort(ours, axis=0)[starts // m] - np.sort(theirs, axis=0)[starts // n]
    return float(np.mean(widths @ np.abs(gaps) / theirs.std(axis=0, ddof=1)))


def weighted_quantiles(points: Floats, log_weights: Floats) -> Floats:
    """Condense weighted points, `[n, p]`, into a reference of marginal quantiles."""
    weights = np.exp(log_weights - log_weights.max())

    def quantiles(column: Floats) -> Floats:
        values, index = np.unique(column, return_inverse=True)
        mass = np.bincount(index, weights) / weights.sum()
        return np.interp(LEVELS, np.cumsum(mass) - mass / 2, values)

    return np.column_stack([quantiles(column) for column in points.T])
