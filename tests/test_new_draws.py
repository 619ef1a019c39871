"""`sample()` and `inits()`."""

import numpy as np
import pytest

import anygauss as ag
from tests.support import (
    assert_close,
    assert_moments,
    host,
    may_be_unreliable,
    three_normals,
)


def test_sample_draws_from_the_gaussian_and_constrains(posterior):
    draws, gaussian = posterior.sample(4000, rng=0), posterior.gaussian
    theta = np.column_stack([draws["beta"], np.log(draws["sigma"])])
    mean = [*gaussian.mean["beta"], gaussian.mean["sigma"]]
    assert_moments(theta, mean, gaussian.covariance(), effective=4000)


def test_inits_are_distinct_draws(posterior):
    inits = posterior.inits(200, rng=0)
    assert inits["beta"].shape == (200, 2)
    assert len(set(inits["sigma"])) == 200
    assert set(inits["sigma"]) <= set(posterior.weighted.draws["sigma"])
    assert_moments(inits["beta"], [1, -2], np.eye(2), effective=200)


def test_unconstrained_inits_are_the_same_draws(posterior):
    theta = posterior.inits(4, rng=0, unconstrained=True)
    expected = theta | {"sigma": np.exp(theta["sigma"])}
    assert_close(posterior.inits(4, rng=0), expected)


@pytest.mark.parametrize("name", ["sample", "inits"])
def test_new_draws_follow_their_seed(posterior, name):
    new = getattr(posterior, name)
    assert_close(new(4, rng=1), new(4, rng=1), 0)
    assert len({new(4, rng=rng)["sigma"].sum() for rng in (1, 2, None, None)}) == 4


def test_more_inits_than_distinct_draws_are_refused(posterior):
    with pytest.raises(ValueError, match="distinct"):
        posterior.inits(10_000)


@may_be_unreliable
def test_new_draws_are_of_the_fits_library(library):
    target, init = three_normals(library), library.array([0, 0, 0])
    result = ag.laplace(target, init, draws=100, rng=0)
    for rows in result.inits(4, rng=0), result.sample(4, rng=0):
        assert isinstance(rows, library.kind)
        assert np.unique(host(rows), axis=0).shape == (4, 3)


def test_inits_can_start_another_method(target):
    starts = ag.laplace(target, np.zeros(3), rng=0).inits(4, rng=0)
    assert ag.map_estimate(target, starts=starts).converged.tolist() == [True] * 4


@may_be_unreliable
def test_inits_are_distinct_when_the_weights_collapse():
    target = ag.Target(lambda x: -np.log1p(x**2).sum(-1), batched=True)
    result = ag.laplace(target, np.ones(100), draws=100, rng=0)
    assert len(np.unique(result.inits(16, rng=0), axis=0)) == 16


@may_be_unreliable
def test_inits_lie_inside_the_support():
    # Gamma(3, 1), with no constraint. Its Laplace Gaussian has 8% of its mass below 0.
    result = ag.laplace(
        ag.Target(lambda x: 2 * np.log(x) - x, batched=True), 1.0, rng=0
    )
    assert result.inits(200, rng=0).min() > 0


def test_without_draws_inits_come_from_the_gaussian(target):
    result = ag.laplace(target, np.zeros(3), draws=0, rng=0)
    gaussian = result.gaussian
    assert_moments(result.inits(500, rng=0), gaussian.mean, gaussian.covariance())
