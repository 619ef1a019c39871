"""A density with a solver's error gives the posterior of the exact one."""

import numpy as np
import pytest

import anygauss as ag
from tests.support import assert_close, assert_gaussian, assert_moments

TIMES = np.linspace(0, 8, 33)
TRUTH, ERROR_SD = np.log([3.0, 2.0, 0.4, 1.0]), 0.005


def concentration(theta):
    """Solve y' = dose · a · exp(−a t) − e · y from y(0) = first, given their logs."""
    dose, a, e, first = np.moveaxis(np.exp(theta)[..., None], -2, 0)
    absorbed = dose * a * (np.exp(-e * TIMES) - np.exp(-a * TIMES)) / (a - e)
    return absorbed + first * np.exp(-e * TIMES)


OBSERVED = np.random.default_rng(0).normal(concentration(TRUTH), ERROR_SD)
INIT = TRUTH + np.array([0.3, 0.4, -0.5, 0.2])


def exact(theta):
    residuals = (concentration(theta) - OBSERVED) / ERROR_SD
    return -(residuals**2).sum(-1) / 2 - 8 * ((theta - TRUTH) ** 2).sum(-1)


def noisy_target(noise):
    def log_density(theta):  # The error repeats, but is rough at every scale.
        return exact(theta) + noise * np.sin(1e13 * (theta * [1, 2, 3, 5]).sum(-1))

    return ag.Target(log_density, batched=True, noise=noise)


@pytest.fixture(scope="module")
def reference():
    """The exact density's mode and inverse Hessian, and its mean and covariance."""
    target = ag.Target(exact, batched=True)
    gaussian = ag.laplace(target, INIT, draws=0, rng=0).gaussian
    wide = ag.Gaussian.from_covariance(gaussian.mean, 2 * gaussian.covariance())
    weighted = ag.importance(target, wide, 50_000, rng=0)
    weights = np.exp(weighted.log_weights)
    mean = np.average(weighted.draws, 0, weights)
    covariance = np.cov(weighted.draws.T, aweights=weights)
    return (gaussian.mean, gaussian.covariance()), (mean, covariance)


each_noise = pytest.mark.parametrize("noise", [1e-9, 1e-6, 1e-4])


@each_noise
def test_map_estimate(reference, noise):
    (mode, covariance), _ = reference
    found = ag.map_estimate(noisy_target(noise), INIT)
    assert found.converged
    assert_close(
        (found.position - mode) / np.diag(covariance) ** 0.5, np.zeros(4), 0.05
    )


@each_noise
def test_laplace(reference, noise):
    found = ag.laplace(noisy_target(noise), INIT, draws=0, rng=0)
    assert_gaussian(found.gaussian, *reference[0], 0.05)


@each_noise
def test_fit(reference, noise):
    result = ag.fit(noisy_target(noise), INIT, rng=0)
    assert result.reliable
    assert_moments(result.draws, *reference[1])


def test_declared_noise_may_be_random(reference):
    random = np.random.default_rng(0)

    def log_density(theta):
        return exact(theta) + random.uniform(-1e-6, 1e-6, len(theta))

    result = ag.fit(ag.Target(log_density, batched=True, noise=1e-6), INIT, rng=0)
    assert_moments(result.draws, *reference[1])


def test_noise_that_is_not_declared_is_not_silently_differenced(reference):
    target = ag.Target(noisy_target(1e-6).log_density, batched=True)
    try:
        found = ag.laplace(target, INIT, draws=0, rng=0)
    except (ag.AnyGaussError, ag.ConvergenceWarning) as error:
        assert "nois" in str(error)
    else:
        assert_gaussian(found.gaussian, *reference[0], 0.05)
