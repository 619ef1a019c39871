"""Four hierarchical posteriordb posteriors. Importing this module registers them.

posteriordb has no reference draws for these, so `Posterior.reference` does not apply.
"""

from __future__ import annotations

import numpy as np

from benchmarks.accuracy.blocks import cauchy, indexed, normal
from benchmarks.accuracy.posteriors import Data, Model, Reader, register
from benchmarks.common.arrays import Array, Backend, Floats, Namespace


def _membership(backend: Backend, labels: Floats, size: int) -> Array:
    """Make the `[size, rows]` matrix that spreads group values over their rows."""
    return backend.array(np.arange(1, size + 1)[:, None] == labels)


def _answers(xp: Namespace, signs: Array, log_odds: Array) -> Array:
    """Log likelihood of a table of right (`+1`) and wrong (`-1`) answers."""
    misfit = xp.logaddexp(xp.zeros_like(log_odds), -signs * log_odds)
    return -xp.sum(misfit, axis=(-2, -1))


@register("radon_mn-radon_hierarchical_intercept_noncentered")
def radon_intercepts(backend: Backend, data: Data) -> Model:
    """Log radon on uranium and floor, with non-centred county intercepts."""
    xp, size, y = backend.xp, int(data["J"]), backend.array(data["log_radon"])
    county = _membership(backend, data["county_idx"], size)
    predictors = backend.array([data["log_uppm"], data["floor_measure"]])

    def log_joint(z: Array, beta: Array, mu: Array, tau: Array, sigma: Array) -> Array:
        return (
            normal(xp, z, 0, 1)
            + normal(xp, beta, 0, 10)
            + normal(xp, mu, 0, 10)
            + normal(xp, tau, 0, 1)
            + normal(xp, sigma, 0, 1)
            + normal(xp, y, (mu + tau * z) @ county + beta @ predictors, sigma)
        )

    scalars = ["mu_alpha", "sigma_alpha", "sigma_y"]
    return Model(
        dim=size + 5,
        columns=[*indexed("alpha_raw", size), *indexed("beta", 2), *scalars],
        read=lambda r: (r.real(size), r.real(2), r.real(), r.positive(), r.positive()),
        log_joint=log_joint,
    )


@register("irt_2pl-irt_2pl")
def item_response(backend: Backend, data: Data) -> Model:
    """Two-parameter logistic item response, with three centred hierarchies."""
    xp, signs = backend.xp, backend.array(2 * data["y"] - 1)
    items, people = data["y"].shape

    def read(r: Reader) -> tuple[Array, ...]:
        abilities = r.positive(), r.real(people)
        discriminations = r.positive(), r.positive(items)
        return *abilities, *discriminations, r.real(), r.positive(), r.real(items)

    def log_joint(*blocks: Array) -> Array:
        sigma_theta, theta, sigma_a, a, mu_b, sigma_b, b = blocks
        log_a = xp.log(a)
        log_odds = a[..., None] * (theta[..., None, :] - b[..., None])
        return (
            cauchy(xp, xp.concat([sigma_theta, sigma_a, sigma_b], axis=-1), 2)
            + normal(xp, mu_b, 0, 5)
            + normal(xp, theta, 0, sigma_theta)
            + normal(xp, log_a, 0, sigma_a)
            - xp.sum(log_a, axis=-1)
            + normal(xp, b, mu_b, sigma_b)
            + _answers(xp, signs, log_odds)
        )

    columns = [
        *("sigma_theta", *indexed("theta", people)),
        *("sigma_a", *indexed("a", items)),
        *("mu_b", "sigma_b", *indexed("b", items)),
    ]
    return Model(len(columns), columns, read, log_joint)


@register("rats_data-rats_model")
def rat_growth(backend: Backend, data: Data) -> Model:
    """One growth line per rat, centred, with flat priors on the three scales."""
    xp, size, y = backend.xp, int(data["N"]), backend.array(data["y"])
    rat = _membership(backend, data["rat"], size)
    age = backend.array(data["x"] - data["xbar"])

    def log_joint(alpha: Array, beta: Array, mu: Array, sigma: Array) -> Array:
        return (
            normal(xp, mu, 0, 100)
            + normal(xp, alpha, mu[..., :1], sigma[..., 1:2])
            + normal(xp, beta, mu[..., 1:], sigma[..., 2:])
            + normal(xp, y, alpha @ rat + (beta @ rat) * age, sigma[..., :1])
        )

    scalars = ["mu_alpha", "mu_beta", "sigma_y", "sigma_alpha", "sigma_beta"]
    return Model(
        dim=2 * size + 5,
        columns=[*indexed("alpha", size), *indexed("beta", size), *scalars],
        read=lambda r: (r.real(size), r.real(size), r.real(2), r.positive(3)),
        log_joint=log_joint,
    )


@register("lsat_data-lsat_model")
def admission_test(backend: Backend, data: Data) -> Model:
    """Rasch model with non-centred abilities; the data are tallied by pattern."""
    xp, tally = backend.xp, np.diff(data["culm"], prepend=0).astype(np.int64)
    answers = np.repeat(data["response"], tally, axis=0).T
    signs, (items, people) = backend.array(2 * answers - 1), answers.shape

    def log_joint(alpha: Array, theta: Array, beta: Array) -> Array:
        return (
            normal(xp, alpha, 0, 100)
            + normal(xp, theta, 0, 1)
            + normal(xp, beta, 0, 100)
            + _answers(xp, signs, (beta * theta)[..., None, :] - alpha[..., None])
        )

    return Model(
        dim=items + people + 1,
        columns=[*indexed("alpha", items), *indexed("theta", people), "beta"],
        read=lambda r: (r.real(items), r.real(people), r.positive()),
        log_joint=log_joint,
    )
