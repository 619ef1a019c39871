"""Five targets of kinds that the accuracy benchmark lacks. Do not tune on them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.accuracy.blocks import logsumexp, normal
from benchmarks.common.accuracy import quantiles
from benchmarks.common.arrays import Array, Backend, Floats, load_backend
from benchmarks.common.cache import cached_reference
from benchmarks.held_out.references import by_nuts, by_quadrature

EXACT_DRAWS = 50_000


@dataclass(frozen=True)
class Case:
    """A batched density, its start, and its reference, which needs the NumPy case.

    With `bounds`, every coordinate lies in that interval.
    """

    log_density: Callable[[Array], Array]
    init: Floats
    reference: Callable[[], Floats]
    bounds: tuple[float, float] | None = None


def ode(backend: Backend) -> Case:
    """Saturating drug elimination, by Runge-Kutta: a curved ridge in three logs."""
    xp = backend.xp
    measured = [9.1, 7.0, 6.6, 4.7, 4.1, 2.7, 2.2, 1.3, 0.94, 0.51, 0.34, 0.17]
    log_measured = backend.array(np.log(measured))

    def log_density(theta: Array) -> Array:
        top_rate, half_point = xp.exp(theta[..., 0]), xp.exp(theta[..., 1])

        def slope(log_level: Array) -> Array:
            return -top_rate / (half_point + xp.exp(log_level))

        log_level, curve = xp.full_like(top_rate, np.log(10.0)), []
        for _ in measured:  # One step an hour.
            k1 = slope(log_level)
            k2 = slope(log_level + 0.5 * k1)
            k3 = slope(log_level + 0.5 * k2)
            k4 = slope(log_level + k3)
            log_level = log_level + (k1 + 2 * k2 + 2 * k3 + k4) / 6
            curve.append(log_level)
        noise = xp.exp(theta[..., 2:])
        fit = normal(xp, log_measured, xp.stack(curve, axis=-1), noise)
        return fit + normal(xp, theta, 0, 2)

    box = [(0.1, 1.6), (0.0, 2.6), (-3.7, -0.7)]
    return Case(log_density, np.zeros(3), lambda: by_quadrature(log_density, box))


def mixture(backend: Backend) -> Case:
    """Three separate modes, with the start nearest to the smallest."""
    xp, weights = backend.xp, np.array([0.75, 0.2, 0.05])
    means = np.array([[3, 2.5, -2, 1], [-3, -1, 2, -2], [0.3, -0.5, 0, 0.4]])
    scales = np.array([[0.6, 1, 0.5, 0.8], [0.9, 0.4, 0.7, 0.6], [0.4] * 4])
    log_weight, mean, scale = map(backend.array, (np.log(weights), means, scales))

    def log_density(x: Array) -> Array:
        components = log_weight + normal(xp, x[..., None, :], mean, scale)
        return logsumexp(xp, components, axis=-1)

    def reference() -> Floats:
        rng = np.random.default_rng(0)
        labels = rng.choice(len(weights), EXACT_DRAWS, p=weights)
        return quantiles(rng.normal(means[labels], scales[labels]))

    return Case(log_density, np.zeros(4), reference)


def glmm(backend: Backend) -> Case:
    """Poisson counts with a slope and non-centred group intercepts."""
    xp, groups, rng = backend.xp, 20, np.random.default_rng(0)
    dose = rng.standard_normal((groups, 5))
    counts = rng.poisson(np.exp(0.5 + 0.4 * dose + rng.normal(0, 0.6, (groups, 1))))
    x, y = backend.array(dose), backend.array(counts)

    def log_density(theta: Array) -> Array:
        intercept, slope, log_spread = (theta[..., i : i + 1] for i in range(3))
        z, spread = theta[..., 3:], xp.exp(log_spread)
        log_rate = (intercept + spread * z)[..., None] + slope[..., None] * x
        return (
            normal(xp, theta[..., :2], 0, 2)
            + (normal(xp, spread, 0, 1) + log_spread[..., 0])
            + normal(xp, z, 0, 1)
            + xp.sum(y * log_rate - xp.exp(log_rate), axis=(-2, -1))
        )

    def reference() -> Floats:
        return by_nuts(glmm(load_backend("jax")).log_density, groups + 3)

    return Case(log_density, np.zeros(groups + 3), reference)


def skewed(backend: Backend) -> Case:
    """Linear blends of the logs of gamma variables with small shapes."""
    xp, dim = backend.xp, 8
    shapes = np.linspace(0.8, 4, dim)
    blend = np.eye(dim) + 0.25 * np.random.default_rng(0).standard_normal((dim, dim))
    shape, separate = backend.array(shapes), backend.array(np.linalg.inv(blend))

    def log_density(x: Array) -> Array:
        logs = x @ separate
        return xp.sum(shape * logs - xp.exp(logs), axis=-1)

    def reference() -> Floats:
        gammas = np.random.default_rng(1).gamma(shapes, size=(EXACT_DRAWS, dim))
        return quantiles(np.log(gammas) @ blend)

    return Case(log_density, np.zeros(dim), reference)


def bounded(backend: Backend) -> Case:
    """A correlated Gaussian cut to the unit box, and pressed against its walls."""
    centre = np.array([0.0, 0.15, 0.5, 0.9, 1.05])
    lags = np.abs(np.subtract.outer(range(5), range(5)))
    root = np.linalg.cholesky(0.25**2 * 0.6**lags).T
    mean, whiten = backend.array(centre), backend.array(np.linalg.inv(root))

    def log_density(x: Array) -> Array:
        return normal(backend.xp, (x - mean) @ whiten, 0, 1)

    def reference() -> Floats:
        z = np.random.default_rng(0).standard_normal((10 * EXACT_DRAWS, 5))
        draws = centre + z @ root
        return quantiles(draws[np.all((draws > 0) & (draws < 1), axis=1)])

    return Case(log_density, np.full(5, 0.5), reference, bounds=(0.0, 1.0))


TARGETS = {build.__name__: build for build in (ode, mixture, glmm, skewed, bounded)}


def reference(name: str) -> Floats:
    """Compute a target's reference, once for each version of this file."""
    case = TARGETS[name](load_backend("numpy"))
    return cached_reference(name, Path(__file__).read_bytes(), case.reference)
