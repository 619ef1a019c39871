"""The mean error over coordinates, which is how Stan's scores were recorded.

It cannot see one wrong coordinate among many: `accuracy.judge` says what is right.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike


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
