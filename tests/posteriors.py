"""Posteriors with known answers, and the judge of draws against them."""

import numpy as np
from scipy import stats

import anygauss as ag

LEVELS = (np.arange(200) + 0.5) / 200


def with_gradient(function, **options):
    """Make a batched target of a function that gives values and gradients."""
    return ag.Target(
        lambda x: function(x)[0], batched=True, value_and_grad=function, **options
    )


def assert_right(draws, quantiles):
    """Hold the worst coordinate to 0.25 sds, and each 5% tail to between 1.2% and 11%."""
    draws, quantiles = (
        np.reshape(draws, (len(draws), -1)),
        np.reshape(quantiles, (len(LEVELS), -1)),
    )
    gaps = np.abs(np.quantile(draws, LEVELS, axis=0) - quantiles).mean(axis=0)
    assert np.max(gaps / quantiles.std(axis=0)) < 0.25
    low, high = quantiles[9:11].mean(axis=0), quantiles[-11:-9].mean(axis=0)
    tails = np.array([(draws < low).mean(axis=0), (draws > high).mean(axis=0)])
    assert 0.012 < tails.min() <= tails.max() < 0.11


NORMAL = stats.norm.ppf(LEVELS)


def kinds(post):
    return {concern.kind for concern in post.concerns}


def funnel(children, sd):
    """v ~ N(0, sd²); so many children N(0, exp v); any other coordinates N(0, 1)."""

    def both(p):
        v, x, rest = p[:, 0], p[:, 1 : children + 1], p[:, children + 1 :]
        squares = (x * x).sum(-1) * np.exp(-v)
        value = -((v / sd) ** 2 + squares + children * v + (rest * rest).sum(-1)) / 2
        slope = (squares - children) / 2 - v / sd**2
        return value, np.column_stack([slope, -x * np.exp(-v)[:, None], -rest])

    return with_gradient(both)


class Hierarchy:
    """y ~ N(θ, 1), θ ~ N(0, τ), τ ~ HalfNormal(5). The first coordinate is `power` · log τ."""

    def __init__(self, groups, centred=True, power=1):
        y = np.random.default_rng(1).normal(size=groups)
        self.y, self.centred, self.power = (
            y * np.sqrt(2 / np.mean(y * y)),
            centred,
            power,
        )
        self.init, self.target = np.zeros(groups + 1), with_gradient(self._both)
        u = np.linspace(-15, 4, 40_001)
        total = 1 + np.exp(2 * u)
        density = np.exp(
            -(self.y @ self.y) / total / 2
            - groups * np.log(total) / 2
            - np.exp(2 * u) / 50
            + u
        )
        self.log_tau = np.interp(LEVELS, np.cumsum(density) / density.sum(), u)
        self.log_evidence = (
            np.log(np.trapezoid(density, u) * abs(power))
            + groups * np.log(2 * np.pi) / 2
        )

    def _both(self, p):
        u, x = p[:, 0] / self.power, p[:, 1:]
        tau = np.exp(u)[:, None]
        theta, z = (x, x / tau) if self.centred else (x * tau, x)
        misses, prior = self.y - theta, u - np.exp(2 * u) / 50
        value = (
            prior
            - ((misses**2).sum(-1) + (z * z).sum(-1)) / 2
            - self.centred * len(self.y) * u
        )
        if self.centred:
            slope, gradient = (z * z - 1).sum(-1), misses - z / tau
        else:
            slope, gradient = (misses * theta).sum(-1), misses * tau - z
        return value, np.column_stack(
            [(slope + 1 - np.exp(2 * u) / 25) / self.power, gradient]
        )


def two_normals(first, second, share=0.3):
    """Unit normals at two points, the first of which has this share."""

    def both(x):
        a = np.log(share) - ((x - first) ** 2).sum(-1) / 2
        b = np.log(1 - share) - ((x - second) ** 2).sum(-1) / 2
        value = np.logaddexp(a, b)
        return value, np.exp(a - value)[:, None] * (first - second) + second - x

    return with_gradient(both)


def banana(p):
    x, rest = p[:, 0], p[:, 1] - (p[:, 0] ** 2 - 1)
    return -(x * x + rest * rest) / 2, np.column_stack([2 * x * rest - x, -rest])
