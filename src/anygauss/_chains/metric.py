"""The Gaussian that best whitens draws and their scores (Seyboldt et al. 2026).

It minimises the Fisher divergence: its covariance is the geometric mean of the draws'
covariance and the inverse of the scores'. For a normal target that is exact as soon as
the draws span the space, however they are distributed.
"""

from __future__ import annotations

import math

import numpy as np

from anygauss._backend.protocol import Array
from anygauss._distributions import factored
from anygauss._distributions.factored import Factored

MOST_DIRECTIONS = 400
"""The size of the eigenproblems, unless the target is so near a normal that all repay it."""

NEARLY_NORMAL = 1e-3
"""A `nonlinearity` under which the scores show the whole Hessian."""


def nonlinearity(draws: Array, scores: Array) -> float:
    """Give the share of the scores' variation that no normal could have, from 0 to 1.

    For a normal, xᵢ·gⱼ = −xᵢᵀΛxⱼ is symmetric in the two draws.
    """
    every = max(len(draws) // 100, 1)
    x, g = (rows[::every] - rows[::every].mean(axis=0) for rows in (draws, scores))
    products = x @ g.T
    np.fill_diagonal(products, 0)
    return float(
        np.sum((products - products.T) ** 2) / max(2 * np.sum(products**2), 1e-300)
    )


def fit_metric(draws: Array, scores: Array, most: int = MOST_DIRECTIONS) -> Factored:
    """Fit `[n, d]` draws and scores, with at most about `most` directions."""
    rows, dim = draws.shape
    mean, mean_score = draws.mean(axis=0), scores.mean(axis=0)
    spread = np.maximum(draws.std(axis=0), 1e-14 * np.abs(mean) + 1e-150)
    # A coordinate's sd times its score's is at least 1, unless the draws are yet to spread.
    scale = np.sqrt(spread / np.maximum(scores.std(axis=0), 1e-2 / spread))
    x, g = (draws - mean) / scale, (scores - mean_score) * scale
    noise = nonlinearity(x, g)

    span = None
    if dim >= rows or (dim > most and noise > NEARLY_NORMAL):
        rows = min(rows, most // 2, max(2**23 // dim, 8))
        chosen = np.linspace(0, len(x) - 1, rows).astype(int)
        x, g = x[chosen], g[chosen]
        # Outside the span of these, the diagonal is all that is known.
        if dim > 2 * rows:
            span = np.concatenate([x, g])
            squares, axes = np.linalg.eigh(span @ span.T)
            sound = squares >= 1e-12 * squares[-1]
            lengths, axes = np.sqrt(squares[sound]), axes[:, sound]
            x, g = np.split(axes * lengths, 2)

    # What is not normal acts as noise, and the more so the fewer draws each direction has.
    # The floor keeps squared eigenvalues, of up to about d/n, within a double's digits.
    floor = 1e-6 * max(dim / rows, 1)
    ridge = (floor + 0.1 * noise * min(dim / rows, 1) ** 2) * np.eye(x.shape[1])
    values, vectors = np.linalg.eigh(g.T @ g / rows + ridge)
    root = vectors * np.sqrt(np.maximum(values, 1e-12))
    inner, turn = np.linalg.eigh(root.T @ (x.T @ x / rows + ridge) @ root)
    half = (
        vectors
        / np.sqrt(np.maximum(values, 1e-12))
        @ turn
        * np.maximum(inner, 1e-24) ** 0.25
    )
    variances, directions = np.linalg.eigh(half @ half.T)
    variances = np.maximum(variances, 1e-14 * variances[-1])
    # Directions within the noise of 1 cost time at each step, and gain nothing.
    sizes = np.abs(np.log(variances))
    kept = sizes > 0.05 + 2 * math.sqrt(noise * min(dim / rows, 1))
    if span is None:
        directions = directions[:, kept]
    else:
        # Nor do typical ones, while most of the space is unseen, and just as far from 1.
        kept &= sizes > 2 * np.median(sizes)
        directions = np.linalg.qr(span.T @ (axes / lengths @ directions[:, kept])).Q
    gaussian = Factored(mean, scale, directions.T, variances[kept])
    # Newton's step allows for draws that are off centre.
    shift = factored.whiten_gradient(gaussian, mean_score[None])
    return gaussian._replace(mean=factored.color(gaussian, np.clip(shift, -1, 1))[0])


def misfit(gaussian: Factored, draws: Array, scores: Array) -> float:
    """Give the log of the typical error in the Gaussian's whitened scores: 0 at best."""
    whitened = factored.whiten_gradient(gaussian, scores)
    errors = whitened + factored.whiten(gaussian, draws)
    return float(np.log(np.mean(np.sqrt(1 + np.vecdot(errors, errors)))))
