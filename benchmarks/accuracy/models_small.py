"""Twelve posteriordb posteriors. Importing this module registers them."""

from __future__ import annotations

import numpy as np

from benchmarks.accuracy.blocks import (
    cauchy,
    gamma,
    hidden_markov,
    indexed,
    linear_recurrence,
    normal,
    regression,
    squared_exponential,
    student_t,
    with_intercept,
)
from benchmarks.accuracy.posteriors import Data, Model, Reader, register
from benchmarks.common.arrays import Array, Backend


@register("eight_schools-eight_schools_noncentered")
def eight_schools(backend: Backend, data: Data) -> Model:
    """Non-centred hierarchical means; reports the centred effects."""
    xp, size = backend.xp, len(data["y"])
    y, standard_error = backend.array(data["y"]), backend.array(data["sigma"])

    def log_joint(z: Array, mu: Array, tau: Array) -> Array:
        prior = normal(xp, z, 0, 1) + normal(xp, mu, 0, 5) + cauchy(xp, tau, 5)
        return prior + normal(xp, y, mu + tau * z, standard_error)

    return Model(
        dim=size + 2,
        columns=[*indexed("theta", size), "mu", "tau"],
        read=lambda r: (r.real(size), r.real(), r.positive()),
        log_joint=log_joint,
        report=lambda z, mu, tau: (mu + tau * z, mu, tau),
    )


@register("arK-arK")
def autoregression(backend: Backend, data: Data) -> Model:
    """Autoregression of order K, conditional on the first K values."""
    xp, y, order = backend.xp, data["y"], int(data["K"])
    lags = [y[order - lag : -lag] for lag in range(1, order + 1)]
    return regression(
        backend,
        with_intercept(*lags),
        y[order:],
        lambda beta, sigma: normal(xp, beta, 0, 10) + cauchy(xp, sigma, 2.5),
        ["alpha", *indexed("beta", order)],
    )


@register("earnings-logearn_interaction")
def log_earnings(backend: Backend, data: Data) -> Model:
    """Log earnings on height, sex and their product."""
    height, male = data["height"], data["male"]
    design = with_intercept(height, male, height * male)
    return regression(backend, design, np.log(data["earn"]))


@register("kidiq-kidscore_momhsiq")
def child_scores(backend: Backend, data: Data) -> Model:
    """Children's test scores on their mothers' schooling and IQ."""
    return regression(
        backend,
        with_intercept(data["mom_hs"], data["mom_iq"]),
        data["kid_score"],
        lambda _, sigma: cauchy(backend.xp, sigma, 2.5),
    )


@register("diamonds-diamonds")
def diamonds(backend: Backend, data: Data) -> Model:
    """Log prices on 24 centred, strongly correlated predictors; intercept last."""
    xp, predictors = backend.xp, data["X"][:, 1:]
    rows, size = predictors.shape
    design = np.column_stack([predictors - predictors.mean(axis=0), np.ones(rows)])

    def log_prior(beta: Array, sigma: Array) -> Array:
        return (
            normal(xp, beta[..., :size], 0, 1)
            + student_t(xp, beta[..., size:], 3, 8, 10)
            + student_t(xp, sigma, 3, 0, 10)
        )

    coefficients = [*indexed("b", size), "Intercept"]
    return regression(backend, design, data["Y"], log_prior, coefficients)


@register("sblrc-blr")
def simulated_regression(backend: Backend, data: Data) -> Model:
    """Regression on simulated predictors, with no intercept."""
    xp = backend.xp
    return regression(
        backend,
        data["X"],
        data["y"],
        lambda beta, sigma: normal(xp, beta, 0, 10) + normal(xp, sigma, 0, 10),
    )


@register("nes2000-nes")
def party_identification(backend: Backend, data: Data) -> Model:
    """Party identification on ideology and demographics."""
    design = with_intercept(
        data["real_ideo"],
        data["race_adj"],
        *(data["age_discrete"] == group for group in (2, 3, 4)),
        data["educ1"],
        data["gender"],
        data["income"],
    )
    return regression(backend, design, data["partyid7"])


@register("garch-garch11")
def garch(backend: Backend, data: Data) -> Model:
    """GARCH(1, 1) with a flat prior on the stationary region."""
    xp, y = backend.xp, backend.array(data["y"])
    first_variance = float(data["sigma1"]) ** 2

    def read(r: Reader) -> tuple[Array, ...]:
        mu, alpha0, alpha1 = r.real(), r.positive(), r.fraction()
        return mu, alpha0, alpha1, r.fraction(of=1 - alpha1)

    def log_joint(mu: Array, alpha0: Array, alpha1: Array, beta1: Array) -> Array:
        shocks = alpha0 + alpha1 * (y[:-1] - mu) ** 2
        inputs = xp.concat([xp.zeros_like(mu) + first_variance, shocks], axis=-1)
        return normal(xp, y, mu, xp.sqrt(linear_recurrence(xp, beta1, inputs)))

    return Model(4, ["mu", "alpha0", "alpha1", "beta1"], read, log_joint)


@register("gp_pois_regr-gp_pois_regr")
def poisson_process(backend: Backend, data: Data) -> Model:
    """Counts with a non-centred Gaussian process log rate, which it reports.

    The jitter is too small for float32. Where the covariance is numerically
    singular, JAX returns NaN, whereas NumPy and PyTorch raise.
    """
    xp, x, size = backend.xp, data["x"], len(data["x"])
    squared_distance = backend.array((x[:, None] - x) ** 2)
    jitter, counts = backend.array(1e-10 * np.eye(size)), backend.array(data["k"])

    def log_rate(rho: Array, alpha: Array, z: Array) -> Array:
        covariance = squared_exponential(xp, squared_distance, alpha, rho) + jitter
        return (xp.linalg.cholesky(covariance) @ z[..., None])[..., 0]

    def log_joint(rho: Array, alpha: Array, z: Array) -> Array:
        f = log_rate(rho, alpha, z)
        prior = gamma(xp, rho, 25, 4) + normal(xp, alpha, 0, 2) + normal(xp, z, 0, 1)
        return prior + xp.sum(counts * f - xp.exp(f), axis=-1)

    return Model(
        dim=size + 2,
        columns=["rho", "alpha", *indexed("f", size)],
        read=lambda r: (r.positive(), r.positive(), r.real(size)),
        log_joint=log_joint,
        report=lambda rho, alpha, z: (rho, alpha, log_rate(rho, alpha, z)),
    )


@register("low_dim_gauss_mix-low_dim_gauss_mix")
def gaussian_mixture(backend: Backend, data: Data) -> Model:
    """Mixture of two normals with ordered means."""
    xp, y = backend.xp, backend.array(data["y"])

    def component(log_weight: Array, loc: Array, scale: Array) -> Array:
        return log_weight - xp.log(scale) - 0.5 * ((y - loc) / scale) ** 2

    def log_joint(mu: Array, sigma: Array, weight: Array) -> Array:
        log_first, log_second = xp.log(weight), xp.log1p(-weight)
        rows = xp.logaddexp(
            component(log_first, mu[..., :1], sigma[..., :1]),
            component(log_second, mu[..., 1:], sigma[..., 1:]),
        )
        prior = normal(xp, mu, 0, 2) + normal(xp, sigma, 0, 2)
        return prior + 4 * (log_first + log_second)[..., 0] + xp.sum(rows, axis=-1)

    return Model(
        dim=5,
        columns=[*indexed("mu", 2), *indexed("sigma", 2), "theta"],
        read=lambda r: (r.ordered_pair(), r.positive(2), r.fraction()),
        log_joint=log_joint,
    )


@register("hmm_example-hmm_example")
def gaussian_hidden_markov(backend: Backend, data: Data) -> Model:
    """Two-state hidden Markov model with unit-variance normal emissions."""
    xp, y = backend.xp, backend.array(data["y"][:, None])
    prior_mean = backend.array([3, 10])

    def read(r: Reader) -> tuple[Array, ...]:
        return r.simplex_pair(), r.simplex_pair(), r.ordered_pair(positive=True)

    def log_joint(row1: Array, row2: Array, mu: Array) -> Array:
        log_emission = -0.5 * (y - mu[..., None, :]) ** 2
        prior = normal(xp, mu, prior_mean, 1)
        return prior + hidden_markov(xp, (row1, row2), log_emission)

    columns = [*indexed("theta1", 2), *indexed("theta2", 2), *indexed("mu", 2)]
    return Model(4, columns, read, log_joint)


@register("mesquite-logmesquite")
def log_mesquite(backend: Backend, data: Data) -> Model:
    """Log leaf weight of bushes on their log measurements and their group."""
    measures = ("diam1", "diam2", "canopy_height", "total_height", "density")
    design = with_intercept(*(np.log(data[key]) for key in measures), data["group"])
    return regression(backend, design, np.log(data["weight"]))
