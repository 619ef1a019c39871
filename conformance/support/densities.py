"""Batched log densities for any backend.

What varies between tests is in their arguments, so that a backend that compiles can
use one program for many tests.
"""

import math
from typing import NamedTuple

import numpy as np

import anygauss as ag
from anygauss.backend import backend_of

LOG_2PI = math.log(2 * math.pi)


def namespace(array):
    return backend_of(array).xp


def quadratic(x, mean, precision, offset):
    return quadratic_with_gradient(x, mean, precision, offset)[0]


def quadratic_with_gradient(x, mean, precision, offset):
    gradient = (mean - x) @ precision
    return offset + namespace(x).sum((x - mean) * gradient, axis=-1) / 2, gradient


class Normal(NamedTuple):
    """A Gaussian in dense NumPy algebra: the reference for all else."""

    mean: np.ndarray
    covariance: np.ndarray

    @classmethod
    def independent(cls, mean, sd):
        return cls(np.array(mean, float), np.diag(np.array(sd, float) ** 2))

    @classmethod
    def rotated(cls, dim, condition):
        """Make one whose covariance has this condition number, along random axes."""
        rng = np.random.default_rng(dim)
        axes = np.linalg.qr(rng.standard_normal((dim, dim)))[0]
        variances = np.geomspace(condition**-0.5, condition**0.5, dim)
        return cls(rng.uniform(-1, 1, dim), axes * variances @ axes.T)

    @property
    def sd(self):
        return np.sqrt(np.diag(self.covariance))

    @property
    def precision(self):
        inverse = np.linalg.inv(self.covariance)
        return (inverse + inverse.T) / 2

    @property
    def log_normaliser(self):
        """The log evidence of `target`, with no offset."""
        return (len(self.mean) * LOG_2PI + np.linalg.slogdet(self.covariance)[1]) / 2

    def log_density(self, x):
        return quadratic(x, self.mean, self.precision, -self.log_normaliser)

    def target(self, lib, offset=0.0, **options):
        """Make the target whose log density is `offset` at the mean."""
        return lib.target(quadratic, self.mean, self.precision, offset, **options)


CORRELATED = Normal.rotated(4, condition=25)


def polynomial(x, linear, square, quartic, floor, edge, outside):
    xp = namespace(x)
    x = xp.reshape(x, (x.shape[0], math.prod(x.shape[1:])))
    value = xp.sum(linear * x + square * x**2 + quartic * x**4, axis=-1)
    value = xp.where(value < floor, floor, value)
    return xp.where(xp.any(x > edge, axis=-1), outside, value)


def polynomial_target(
    lib,
    *,
    linear=0.0,
    square=0.0,
    quartic=0.0,
    floor=-math.inf,
    edge=math.inf,
    outside=math.nan,
):
    """Sum a polynomial over a leaf: at least `floor`, and `outside` past `edge`."""
    return lib.target(polynomial, linear, square, quartic, floor, edge, outside)


def gamma(x, power, rate, outside):
    xp = namespace(x)
    return xp.where(x > 0, power * xp.log(x) - rate * x, outside)


def positive_gamma_target(lib):
    """Make 2 log x − 2x, with x declared positive."""
    return lib.target(gamma, 2.0, 2.0, math.nan, constraints=ag.constraints.positive)


def rosenbrock(x):
    head, tail = x[:, :-1], x[:, 1:]
    return -namespace(x).sum(100 * (tail - head**2) ** 2 + (1 - head) ** 2, axis=-1)


def two_modes(x):
    """Give 0.3 N(−3, 0.5²) + 0.7 N(3, 0.5²), normalised."""
    left, right = math.log(0.3) - 2 * (x + 3) ** 2, math.log(0.7) - 2 * (x - 3) ** 2
    return namespace(x).logaddexp(left, right) - math.log(0.5) - LOG_2PI / 2


def quartic_bowl(x, mean, precision):
    """Give a well-conditioned density that is not Gaussian."""
    return quartic_bowl_with_gradient(x, mean, precision)[0]


def quartic_bowl_with_gradient(x, mean, precision):
    value, gradient = quadratic_with_gradient(x, mean, precision, 0.0)
    return value - namespace(x).sum(x**4, axis=-1) / 40, gradient - x**3 / 10


def ladder(x, roots):
    """Give −Σ (rⱼxⱼ)²/2, which keeps L-BFGS busy if the roots r are far apart."""
    return ladder_with_gradient(x, roots)[0]


def ladder_with_gradient(x, roots):
    scaled = roots * x
    return -namespace(x).sum(scaled * scaled, axis=-1) / 2, -roots * scaled


def funnel(x):
    """Give Neal's funnel: v ~ N(0, 3²), and the rest N(0, exp v)."""
    return funnel_with_gradient(x)[0]


def funnel_with_gradient(x):
    xp, v, rest = namespace(x), x[:, :1], x[:, 1:]
    scaled, count = rest * xp.exp(-v), rest.shape[1]
    squares = xp.sum(rest * scaled, axis=-1, keepdims=True)
    value = -(v**2) / 18 - count * v / 2 - squares / 2
    return value[:, 0], xp.concat([-v / 9 - count / 2 + squares / 2, -scaled], axis=-1)
