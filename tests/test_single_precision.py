"""float32 on long sums, where rounding hides the last gains of a line search."""

import numpy as np
import pytest
from array_api_compat import array_namespace

import anygauss as ag
from tests.support import assert_close, assert_gaussian, assert_moments, host

OBSERVATIONS = 20_000


def log_likelihood(p, y):
    """Of normal data, in their mean and log sd."""
    z = (y - p[..., :1]) / array_namespace(p).exp(p[..., 1:])
    return (-z * z / 2 - p[..., 1:]).sum(-1)


@pytest.fixture(scope="module")
def long_sum(library):
    """Give a target, a start, and the mode with its covariance."""
    y = np.random.default_rng(0).normal(3, 20, OBSERVATIONS).astype("float32")
    target = ag.Target(
        log_likelihood, args=(library.array(y, "float32"),), batched=True
    )
    mean, sd = y.mean(dtype=float), y.std(dtype=float)
    covariance = np.diag([sd**2, 0.5]) / OBSERVATIONS
    return target, library.array([0, 0], "float32"), [mean, np.log(sd)], covariance


# The density is near -70,000, and so is known to about 0.01: the fall from the mode
# over a seventh of an sd.


def test_map_estimate_converges(long_sum):
    target, init, mode, covariance = long_sum
    result = ag.map_estimate(target, init)
    assert result.converged
    assert result.position.dtype == result.log_density.dtype == init.dtype
    error = (host(result.position) - mode) / np.sqrt(np.diag(covariance))
    assert_close(error, np.zeros(2), 0.15)


def test_laplace_finds_the_curvature(long_sum):
    target, init, mode, covariance = long_sum
    result = ag.laplace(target, init, draws=0, rng=0)
    assert result.gaussian.mean.dtype == result.elbo.dtype == init.dtype
    assert_gaussian(result.gaussian, mode, covariance, 0.15)


def test_fit_is_right_and_reliable(long_sum):
    target, init, mode, covariance = long_sum
    result = ag.fit(target, init, draws=500, rng=0)
    assert result.reliable
    assert result.draws.dtype == result.log_evidence.dtype == init.dtype
    assert_moments(result.draws, mode, covariance, effective=250)


def test_rounding_as_large_as_the_posterior_is_not_called_reliable(eager):
    # Near 1e9, float32 has steps of 64, so the weights all look equal.
    def log_density(x):
        return 1e9 - (x**4).sum(-1)

    target, init = ag.Target(log_density, batched=True), eager.array([1, 1], "float32")
    with pytest.raises((ag.UnreliableWarning, ag.AnyGaussError)):
        ag.fit(target, init, rng=0)
