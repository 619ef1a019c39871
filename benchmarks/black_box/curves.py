"""Curve fits with uniform priors, of the kind that emcee and dynesty are used for."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import stats

from benchmarks.common import accuracy
from benchmarks.common.arrays import Floats

TIMES = np.linspace(0, 10, 60)
NOISE = 0.2


class Answer(NamedTuple):
    quantiles: Floats
    log_evidence: float


class CurveFit:
    """A curve's parameters, then the sd of its normal noise, each within bounds.

    Args:
        curve: From the parameters, each `[..., 1]`, to its values at `TIMES`.
        truth, low, high: Of the curve's parameters.
    """

    def __init__(
        self,
        curve: Callable[..., Floats],
        truth: list[float],
        low: list[float],
        high: list[float],
    ) -> None:
        self._curve, self._truth = curve, np.array([*truth, NOISE])
        self._y = np.random.default_rng(0).normal(curve(*truth), NOISE)
        self.low, self.high = np.array([*low, 0.01]), np.array([*high, 2.0])
        self.dim, self.width = len(self.low), self.high - self.low
        # A fair guess: a fifth of the way from the truth to the middle of the bounds.
        self.guess = 0.8 * self._truth + 0.2 * (self.low + self.high) / 2

    def log_likelihood(self, x: Floats) -> Floats:
        *parameters, noise = np.moveaxis(x, -1, 0)[..., None]
        z = (self._y - self._curve(*parameters)) / noise
        return -np.sum(z**2 + np.log(2 * math.pi * noise**2), axis=-1) / 2

    def log_posterior(self, x: Floats) -> Floats:
        """Add the normalised prior, for `[..., dim]`."""
        inside = np.all((self.low <= x) & (x <= self.high), axis=-1)
        values = self.log_likelihood(np.clip(x, self.low, self.high))
        return np.where(inside, values - np.log(self.width).sum(), -np.inf)

    @cached_property
    def answer(self) -> Answer:
        """Importance-sample from a t that is moved to the posterior, round by round."""
        rng = np.random.default_rng(1)
        mean, covariance = self._truth, np.diag((self.width / 100) ** 2)
        for count in [10_000] * 15 + [400_000]:
            proposal = stats.multivariate_t(mean, covariance, df=4)
            points = proposal.rvs(count, rng)
            blocks = np.split(points, count // 10_000)
            log_p = np.concatenate([self.log_posterior(block) for block in blocks])
            log_weights = log_p - proposal.logpdf(points)
            weights = np.exp(log_weights - log_weights.max())
            mean = np.average(points, axis=0, weights=weights)
            covariance = (covariance + np.cov(points.T, aweights=weights, ddof=0)) / 2
        if weights.sum() ** 2 < 20_000 * weights @ weights:
            raise RuntimeError("the reference has under 20,000 effective draws")
        log_evidence = np.logaddexp.reduce(log_weights) - math.log(count)
        return Answer(accuracy.weighted_quantiles(points, log_weights), log_evidence)


def _decay(height: Floats, lifetime: Floats, floor: Floats) -> Floats:
    return floor + height * np.exp(-TIMES / lifetime)


def _line(height: Floats, centre: Floats, width: Floats) -> Floats:
    return height * np.exp(-(((TIMES - centre) / width) ** 2) / 2)


def _two_lines(floor: Floats, slope: Floats, *lines: Floats) -> Floats:
    return floor + slope * TIMES + _line(*lines[:3]) + _line(*lines[3:])


def _ringing(height: Floats, lifetime: Floats, rate: Floats, phase: Floats) -> Floats:
    return _decay(height, lifetime, 0.0) * np.sin(rate * TIMES + phase)


CURVES = {
    "decay": CurveFit(_decay, [3, 2.5, 0.5], [0, 0.1, -2], [10, 10, 2]),
    "ringing": CurveFit(_ringing, [2, 4, 2, 0.5], [0, 0.5, 1, -1.5], [5, 15, 3, 1.5]),
    "two-lines": CurveFit(
        _two_lines,
        truth=[1, 0.1, 2, 3.5, 0.6, 1.5, 6.5, 0.8],
        low=[-2, -1, 0, 2, 0.2, 0, 5, 0.2],
        high=[4, 1, 5, 5, 2, 5, 8, 2],
    ),
}
