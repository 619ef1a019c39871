"""Making skewed or heavy-tailed margins normal, such as the long tail of a log scale."""

from __future__ import annotations

import itertools

import numpy as np

from anygauss._backend.protocol import Array
from anygauss._chains.flow import Margins

_SKEWS = np.linspace(-1.2, 1.2, 9)
_POWERS = (1.0, 1.4, 2.0)
"""Tails as heavy as a normal's, up to an exponential's. Lighter ones trouble no chain."""

_SHAPES = np.array(list(itertools.product(_SKEWS, _POWERS)))
_PLAIN = len(_SKEWS) // 2 * len(_POWERS)
"""The shape that changes nothing."""

_MOST_COORDINATES = 64
_MOST_DRAWS = 600

_LEAST_GAIN = 0.08
"""In a whitened score's mean squared error. Less is no more than a step's cost."""


def fit_margins(x: Array, scores: Array) -> Margins | None:
    """Choose a shape for each of `[n, d]` whitened coordinates, or `None` if none gains.

    The Fisher divergence from a standard normal is a sum over the coordinates, so each
    takes the shape that makes its own term least.
    """
    dim = x.shape[1]
    rows = np.unique(np.linspace(0, len(x) - 1, _MOST_DRAWS).astype(int))
    x, scores = x[rows], scores[rows]
    worst = np.argsort(-np.mean((scores + x) ** 2, axis=0))[:_MOST_COORDINATES]
    x, scores = x[:, worst], scores[:, worst]
    # The shape is centred on the bulk, which a long tail makes far narrower than the sd.
    low, centre, high = np.quantile(x, [0.25, 0.5, 0.75], axis=0)
    unit = np.maximum((high - low) / 1.35, 1e-3)
    x, scores = (x - centre) / unit, scores * unit
    outer, cosh = np.arcsinh(x), np.sqrt(1 + x * x)

    skew, power = _SHAPES.T[..., None, None]
    y = np.sinh((outer - skew) / power)  # [shapes, n, k]
    root = np.sqrt(1 + y * y)
    # The score of y: the chain rule, and the slope of log(dx/dy).
    score = (scores * cosh + x / cosh) * power / root - y / root**2
    shift, spread, score_spread = y.mean(axis=1), y.std(axis=1), score.std(axis=1)
    covariance = np.mean((y - shift[:, None]) * score, axis=1)
    # At the best scale, Var(scale · score + y / scale) is this.
    errors = np.nan_to_num(2 * (spread * score_spread + covariance), nan=np.inf)
    plain = errors[_PLAIN]
    (kept,) = np.nonzero(
        errors.min(axis=0) < np.minimum(plain - _LEAST_GAIN, 0.8 * plain)
    )
    if not len(kept):
        return None
    best = np.argmin(errors, axis=0)[kept]
    return Margins(
        worst[kept],
        sources_of(worst[kept], dim),
        shift[best, kept],
        np.sqrt(spread / score_spread)[best, kept],
        _SHAPES[best, 0],
        _SHAPES[best, 1],
        centre[kept],
        unit[kept],
    )


def sources_of(columns: Array, dim: int) -> Array:
    """Give the `sources` of margins on these columns."""
    sources = np.arange(dim)
    sources[columns] = dim + np.arange(len(columns))
    return sources
