"""Making skewed or heavy-tailed margins normal, such as the long tail of a log scale."""

from __future__ import annotations

import itertools

import numpy as np

from anygauss._backend.protocol import Array
from anygauss._chains.flow import Margins

_SKEWS = np.linspace(-1.2, 1.2, 9)
_POWERS = (1.0, 1.4, 2.0)
"""Tails as heavy as a normal's, up to an exponential's. Lighter ones trouble no chain."""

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

    shapes, errors, fits = list(itertools.product(_SKEWS, _POWERS)), [], []
    for skew, power in shapes:
        y = np.sinh((outer - skew) / power)
        root = np.sqrt(1 + y * y)
        # The score of y: the chain rule, and the slope of log(dx/dy).
        score = (scores * cosh + x / cosh) * power / root - y / root**2
        spread, score_spread = y.std(axis=0), score.std(axis=0)
        # At the best scale, Var(scale · score + y / scale) is this.
        errors.append(
            2 * (spread * score_spread + np.mean((y - y.mean(axis=0)) * score, axis=0))
        )
        scale = np.sqrt(spread / score_spread)
        fits.append(
            [
                y.mean(axis=0),
                scale,
                np.full(len(worst), skew),
                np.full(len(worst), power),
                centre,
                unit,
            ]
        )
    table = np.nan_to_num(errors, nan=np.inf)
    best, plain = np.argmin(table, axis=0), table[shapes.index((0.0, 1.0))]
    gains = table.min(axis=0) < np.minimum(plain - _LEAST_GAIN, 0.8 * plain)
    if not gains.any():
        return None
    fields = np.tile(np.array([0.0, 1, 0, 1, 0, 1])[:, None], dim)  # The identity.
    fields[:, worst[gains]] = np.array(fits)[best, :, np.arange(len(worst))].T[:, gains]
    return Margins(*fields)
