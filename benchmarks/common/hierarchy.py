"""A normal hierarchy, whose posterior is known exactly up to one quadrature."""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from benchmarks.common.arrays import Array, Floats, Namespace

PRIOR_SD = 5.0
LOG_2PI = math.log(2 * math.pi)


class _GivenTau(NamedTuple):
    """For each log τ: its log joint density with the data, and μ's normal posterior."""

    log_tau: Floats
    log_joint: Floats
    mu_mean: Floats
    mu_sd: Floats


class Hierarchy:
    """yⱼ ~ N(θⱼ, σⱼ), θⱼ ~ N(μ, τ), μ ~ N(0, 5) and τ ~ half-N(5).

    The coordinates are μ, log τ, and then θ if `centred`, or else (θ − μ) / τ.
    Densities are normalised, and map `[..., dim]` to `[...]` in any array namespace.
    """

    def __init__(self, y: Floats, sigma: Floats, centred: bool = True) -> None:
        self.data, self.centred, self.dim = (y, sigma), centred, len(y) + 2
        normals = 2 * len(y) + 2
        scales = np.log(sigma).sum() + 2 * math.log(PRIOR_SD)
        self._constant = float(math.log(2) - scales - normals * LOG_2PI / 2)

    @classmethod
    def simulated(
        cls, rng: Generator, groups: int, tau: float, centred: bool = True
    ) -> Hierarchy:
        """Draw data whose σ are about 1, so that a τ under 1 makes a funnel."""
        sigma = np.exp(rng.uniform(-0.5, 0.5, groups))
        return cls(rng.normal(rng.normal(1, tau, groups), sigma), sigma, centred)

    def _effects(self, xp: Namespace, x: Array) -> tuple[Array, Array]:
        """Give θ and its standardised form."""
        mu, tau, rest = x[..., :1], xp.exp(x[..., 1:2]), x[..., 2:]
        return (rest, (rest - mu) / tau) if self.centred else (mu + tau * rest, rest)

    def log_density(self, xp: Namespace, x: Array, y: Array, sigma: Array) -> Array:
        mu, log_tau = x[..., 0], x[..., 1]
        theta, z = self._effects(xp, x)
        squares = xp.sum(z**2 + ((y - theta) / sigma) ** 2, axis=-1)
        squares = squares + (mu**2 + xp.exp(2 * log_tau)) / PRIOR_SD**2
        return self._constant - squares / 2 + self._power_of_tau * log_tau

    @property
    def _power_of_tau(self) -> int:
        # One from the Jacobian of log τ, less one for each centred θ's normaliser.
        return 1 - (self.dim - 2) * self.centred

    def value_and_grad(
        self, xp: Namespace, x: Array, y: Array, sigma: Array
    ) -> tuple[Array, Array]:
        mu, tau = x[..., :1], xp.exp(x[..., 1:2])
        theta, z = self._effects(xp, x)
        pull = (y - theta) / sigma**2
        if self.centred:
            to_mu, to_log_tau, to_rest = z / tau, z**2, pull - z / tau
        else:
            to_mu, to_log_tau, to_rest = pull, pull * tau * z, pull * tau - z
        prior_on_log_tau = self._power_of_tau - (tau / PRIOR_SD) ** 2
        parts = [
            xp.sum(to_mu, axis=-1, keepdims=True) - mu / PRIOR_SD**2,
            xp.sum(to_log_tau, axis=-1, keepdims=True) + prior_on_log_tau,
            to_rest,
        ]
        return self.log_density(xp, x, y, sigma), xp.concat(parts, axis=-1)

    def _given(self, log_tau: Floats) -> _GivenTau:
        """Integrate θ and μ out: yⱼ ~ N(μ, σⱼ² + τ²) is conjugate to μ's prior."""
        y, sigma = self.data
        tau_squared = np.exp(2 * log_tau)
        weights = 1 / (sigma**2 + tau_squared[:, None])
        precision = weights.sum(axis=1) + PRIOR_SD**-2
        mean = weights @ y / precision
        squares = weights @ y**2 - precision * mean**2 + tau_squared / PRIOR_SD**2
        log_det = np.log(precision * PRIOR_SD**4) - np.log(weights).sum(axis=1)
        constant = math.log(2) - (len(y) + 1) * LOG_2PI / 2
        log_joint = constant + log_tau - (squares + log_det) / 2
        return _GivenTau(log_tau, log_joint, mean, precision**-0.5)

    @cached_property
    def _grid(self) -> _GivenTau:
        """Find where log τ has its mass, and lay a fine grid over that."""
        coarse = self._given(np.linspace(-25, 5, 601))
        held = coarse.log_tau[coarse.log_joint > coarse.log_joint.max() - 20]
        return self._given(np.linspace(held[0] - 0.05, held[-1] + 0.05, 2001))

    @property
    def _spacing(self) -> float:
        return self._grid.log_tau[1] - self._grid.log_tau[0]

    @cached_property
    def _masses(self) -> Floats:
        return np.exp(self._grid.log_joint - np.logaddexp.reduce(self._grid.log_joint))

    @property
    def log_evidence(self) -> float:
        return np.logaddexp.reduce(self._grid.log_joint) + math.log(self._spacing)

    def _coordinates(self, mu: Floats, log_tau: Floats, noise: Floats) -> Floats:
        """Place the first groups, given μ, log τ and their standard normal noise."""
        y, sigma = (values[: noise.shape[1]] for values in self.data)
        tau = np.exp(log_tau)[:, None]
        spread = np.hypot(sigma, tau)
        z = tau * (y - mu[:, None]) / spread**2 + sigma / spread * noise
        rest = mu[:, None] + tau * z if self.centred else z
        return np.column_stack([mu, log_tau, rest])

    @property
    def mean(self) -> Floats:
        """Given τ, every coordinate is linear in μ and in the noise."""
        grid = self._grid
        no_noise = np.zeros((len(grid.log_tau), self.dim - 2))
        return self._masses @ self._coordinates(grid.mu_mean, grid.log_tau, no_noise)

    def draws(self, rng: Generator, count: int, groups: int | None = None) -> Floats:
        """Draw exactly: μ, log τ and the first `groups` groups, by default all."""
        grid = self._grid
        cells = rng.choice(len(grid.log_tau), count, p=self._masses)
        log_tau = grid.log_tau[cells] + self._spacing * rng.uniform(-0.5, 0.5, count)
        mu = rng.normal(grid.mu_mean[cells], grid.mu_sd[cells])
        noise = rng.standard_normal((count, groups or self.dim - 2))
        return self._coordinates(mu, log_tau, noise)
