"""The timed targets: each density once for every library, with its known answer."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from benchmarks.common import accuracy
from benchmarks.common.arrays import Array, Backend, Floats, Namespace
from benchmarks.common.cache import cached_reference

SCORED = 2000  # Coordinates. The quantiles of 100,000 take longer than their fit.


class Problem(ABC):
    """An unconstrained target. Densities map `[..., dim]` to `[...]`."""

    dim: int
    data: tuple[Floats, ...]

    @staticmethod
    @abstractmethod
    def log_density(xp: Namespace, theta: Array, *data: Array) -> Array:
        """Evaluate the density in any array namespace, PyTensor's included."""

    @abstractmethod
    def value_and_grad(self, theta: Floats) -> tuple[Floats, Floats]:
        """Evaluate the density and its exact gradient in NumPy."""

    @abstractmethod
    def peak(self) -> tuple[Floats, Floats]:
        """Give the mode, and each coordinate's width around it."""

    @abstractmethod
    def reference(self) -> Floats:
        """Give marginal quantiles of the posterior."""

    def bind(self, backend: Backend) -> tuple[Callable[[Array], Array], Array]:
        """Put the density and its start, the origin, on a backend."""
        density = partial(self.log_density, backend.xp)
        data = [backend.array(values) for values in self.data]
        return lambda theta: density(theta, *data), backend.array(np.zeros(self.dim))

    @cached_property
    def _answer(self) -> Floats:
        return self.reference()

    def draws_error(self, draws: Floats) -> float:
        """Measure the worst coordinate's error, among the first `SCORED`."""
        return accuracy.judge(draws[:, :SCORED], self._answer[:, :SCORED]).error

    def mode_error(self, positions: Floats) -> float:
        """Measure the worst coordinate's distance from the mode, in widths."""
        mode, width = self.peak()
        return float(np.max(np.abs(positions - mode) / width))


def _predictors(rng: np.random.Generator, rows: int, columns: int) -> Floats:
    """Draw correlated columns of unequal scales, for a predictor of sd near one."""
    x = rng.standard_normal((rows, columns)) + 0.5 * rng.standard_normal((rows, 1))
    return x * np.geomspace(0.3, 3, columns) / np.sqrt(2 * columns)


class Regression(Problem):
    """Conjugate linear regression: the coefficients, then the log of the noise."""

    def __init__(self, dim: int, rows: int) -> None:
        rng = np.random.default_rng(0)
        x = _predictors(rng, rows, dim - 1)
        y = x @ rng.standard_normal(dim - 1) + 0.5 * rng.standard_normal(rows)
        self.dim, self.data = dim, (x, y)
        self._covariance = np.linalg.inv(x.T @ x + np.eye(dim - 1))
        self._beta = self._covariance @ x.T @ y
        self._squares = y @ (y - x @ self._beta)

    @staticmethod
    def log_density(xp: Namespace, theta: Array, x: Array, y: Array) -> Array:
        beta, log_sigma = theta[..., :-1], theta[..., -1]
        squares = xp.sum((y - beta @ x.T) ** 2, axis=-1) + xp.sum(beta**2, axis=-1)
        count = x.shape[0] + x.shape[1]
        return -0.5 * squares * xp.exp(-2 * log_sigma) - count * log_sigma

    def value_and_grad(self, theta: Floats) -> tuple[Floats, Floats]:
        x, y = self.data
        beta, log_sigma = theta[..., :-1], theta[..., -1]
        residual, precision = y - beta @ x.T, np.exp(-2 * log_sigma)
        misfit = precision * (np.vecdot(residual, residual) + np.vecdot(beta, beta))
        gradient = np.empty_like(theta)
        gradient[..., :-1] = precision[..., None] * (residual @ x - beta)
        gradient[..., -1] = misfit - sum(x.shape)
        return -0.5 * misfit - sum(x.shape) * log_sigma, gradient

    def peak(self) -> tuple[Floats, Floats]:
        count = sum(self.data[0].shape)
        variance = self._squares / count
        variances = np.append(variance * np.diag(self._covariance), 0.5 / count)
        return np.append(self._beta, 0.5 * np.log(variance)), np.sqrt(variances)

    def reference(self) -> Floats:
        rng, count = np.random.default_rng(1), 100_000
        sigma = np.sqrt(self._squares / rng.chisquare(len(self.data[1]), (count, 1)))
        noise = rng.multivariate_normal(0 * self._beta, self._covariance, count)
        draws = np.hstack([self._beta + sigma * noise, np.log(sigma)])
        return accuracy.quantiles(draws)


class Logistic(Problem):
    """Logistic regression with a standard normal prior."""

    def __init__(self, dim: int, rows: int, seed: int = 0) -> None:
        rng = np.random.default_rng(seed)
        x = _predictors(rng, rows, dim)
        y = rng.logistic(size=rows) < x @ rng.standard_normal(dim)
        self.dim, self.data = dim, (x, y.astype(np.float64))

    @staticmethod
    def log_density(xp: Namespace, theta: Array, x: Array, y: Array) -> Array:
        log_odds = theta @ x.T
        # Softplus, from functions that every library vectorises.
        size = xp.abs(log_odds)
        terms = (y - 0.5) * log_odds - 0.5 * size - xp.log1p(xp.exp(-size))
        return xp.sum(terms, axis=-1) - 0.5 * xp.sum(theta**2, axis=-1)

    @staticmethod
    def gradient(xp: Namespace, theta: Array, x: Array, y: Array) -> Array:
        return (y - 0.5 - 0.5 * xp.tanh(0.5 * theta @ x.T)) @ x - theta

    def value_and_grad(self, theta: Floats) -> tuple[Floats, Floats]:
        value = self.log_density(np, theta, *self.data)
        return value, self.gradient(np, theta, *self.data)

    @cached_property
    def _laplace(self) -> tuple[Floats, Floats]:
        x, mode = self.data[0], np.zeros(self.dim)
        for _ in range(12):  # Newton's method.
            chance = 0.5 + 0.5 * np.tanh(0.5 * x @ mode)
            precision = (x.T * chance * (1 - chance)) @ x + np.eye(self.dim)
            mode = mode + np.linalg.solve(
                precision, self.gradient(np, mode, *self.data)
            )
        return mode, np.linalg.inv(precision)

    def peak(self) -> tuple[Floats, Floats]:
        mode, covariance = self._laplace
        return mode, np.sqrt(np.diag(covariance))

    def _importance_quantiles(self) -> Floats:
        mode, covariance = self._laplace
        z = np.random.default_rng(1).standard_normal((100_000, self.dim))
        points = mode + 1.02 * z @ np.linalg.cholesky(covariance).T
        blocks = np.array_split(points, 100)
        log_p = np.concatenate([self.log_density(np, b, *self.data) for b in blocks])
        log_weights = log_p + 0.5 * np.vecdot(z, z)
        weights = np.exp(log_weights - log_weights.max())
        if weights.sum() ** 2 < 10_000 * weights @ weights:
            raise RuntimeError("the reference has under 10,000 effective draws")
        return accuracy.weighted_quantiles(points, log_weights)

    def reference(self) -> Floats:
        inputs = b"".join(values.tobytes() for values in self.data)
        return cached_reference("logistic", inputs, self._importance_quantiles)


class Chain(Problem):
    """A stationary Gaussian chain with unequal scales, which costs O(dim)."""

    CORRELATION = 0.3

    def __init__(self, dim: int) -> None:
        rng = np.random.default_rng(0)
        self.dim = dim
        self.data = rng.standard_normal(dim), np.exp(rng.uniform(-0.7, 0.7, dim))

    @staticmethod
    def log_density(xp: Namespace, theta: Array, mean: Array, scale: Array) -> Array:
        z, rho = (theta - mean) / scale, Chain.CORRELATION
        squares = xp.sum((z[..., 1:] - rho * z[..., :-1]) ** 2, axis=-1)
        return -0.5 * (z[..., 0] ** 2 + squares / (1 - rho**2))

    def value_and_grad(self, theta: Floats) -> tuple[Floats, Floats]:
        mean, scale = self.data
        z, rho = (theta - mean) / scale, self.CORRELATION
        pull = (z[..., 1:] - rho * z[..., :-1]) / (1 - rho**2)
        slope = -np.concatenate([z[..., :1], pull], axis=-1)
        slope[..., :-1] += rho * pull
        return 0.5 * np.vecdot(z, slope), slope / scale

    def peak(self) -> tuple[Floats, Floats]:
        mean, scale = self.data
        return mean, scale

    def reference(self) -> Floats:
        return accuracy.normal_quantiles(*self.data)


class ManyLogistics:
    """Small logistic regressions, whose data are stacked on a leading axis."""

    SCORED_SETS = 8  # References are costly, so only the first few fits are scored.
    dim = 3

    def __init__(self, count: int) -> None:
        self.members = [Logistic(self.dim, 50, seed) for seed in range(count)]
        columns = zip(*(member.data for member in self.members), strict=True)
        self.data = tuple(np.stack(column) for column in columns)

    def draws_error(self, draws: Floats) -> float:
        pairs = zip(self.members[: self.SCORED_SETS], draws, strict=True)
        return max(member.draws_error(rows) for member, rows in pairs)
