"""`laplace`."""

import math

import numpy as np
import pytest

import anygauss as ag
from conformance.support.densities import (
    CORRELATED,
    Normal,
    polynomial_target,
    positive_gamma_target,
    quadratic,
    quadratic_with_gradient,
    two_modes,
)
from conformance.support.methods import (
    assert_draws_match,
    assert_gaussian_matches,
    may_be_unreliable,
)


@pytest.mark.compiled_float32
def test_is_exact_on_a_gaussian(lib):
    result = ag.laplace(CORRELATED.target(lib, 3.0), lib.array([0] * 4), rng=0)
    tolerance = lib.by_precision(1e-5, 1e-2)
    assert_gaussian_matches(lib, result.gaussian, CORRELATED, tolerance)
    lib.assert_close(result.log_evidence, CORRELATED.log_normaliser + 3, tolerance / 10)
    lib.assert_close(result.elbo, CORRELATED.log_normaliser + 3, tolerance / 10)
    assert_draws_match(lib.floats(result.draws), CORRELATED.mean, CORRELATED.sd)
    assert result.reliable is True


@pytest.mark.float64
@pytest.mark.parametrize("condition", [1e2, 1e4, 1e6, 1e8])
@pytest.mark.parametrize(
    "gradient",
    [None, quadratic_with_gradient],
    ids=["default_gradient", "own_gradient"],
)
def test_is_exact_however_ill_conditioned(lib, condition, gradient):
    normal = Normal.rotated(4, condition)
    target = normal.target(lib, value_and_grad=gradient)
    result = ag.laplace(target, lib.array([0] * 4), rng=0)
    assert_gaussian_matches(lib, result.gaussian, normal, 1e-3)
    lib.assert_close(result.log_evidence, normal.log_normaliser, 1e-4)


@may_be_unreliable
def test_fits_the_unconstrained_density_with_its_jacobian(lib):
    result = ag.laplace(positive_gamma_target(lib), lib.array(0.3), rng=0)
    tolerance = lib.by_precision(1e-6, 3e-3)
    lib.assert_close(result.gaussian.mean, math.log(1.5), tolerance)
    lib.assert_close(result.gaussian.variance, 1 / 3, tolerance)
    lib.assert_close(result.log_evidence, -1.413972, tolerance)
    assert np.all(lib.floats(result.draws) > 0)


def test_a_start_at_the_mode_gives_its_curvature(lib):
    result = ag.laplace(polynomial_target(lib, square=-1 / 8), lib.array(0), rng=0)
    lib.assert_close(result.gaussian.mean, 0)
    lib.assert_close(result.gaussian.variance, 4, lib.by_precision(1e-6, 1e-2))


def test_a_ridge_is_refused_by_its_direction(lib):
    target = lib.target(quadratic, np.zeros(2), np.ones((2, 2)), 0.0)
    with pytest.raises(ag.NotPositiveDefiniteError, match=r"init\[0\], init\[1\]"):
        ag.laplace(target, lib.array([1, 0.5]), rng=0)


def test_it_leaves_a_trough_and_says_that_there_is_a_second_mode(lib):
    target = polynomial_target(lib, square=1.0, quartic=-1.0)
    with pytest.warns(ag.UnreliableWarning, match="modes"):
        gaussian = ag.laplace(target, lib.array(0), rng=0).gaussian
    found = abs(lib.floats(gaussian.mean)), lib.floats(gaussian.variance)
    assert found == pytest.approx((0.5**0.5, 0.25), rel=lib.by_precision(1e-4, 2e-2))


@may_be_unreliable
def test_from_beside_a_trough_it_finds_the_nearer_mode(lib):
    target = polynomial_target(lib, square=1.0, quartic=-1.0)
    gaussian = ag.laplace(target, lib.array(0.5), rng=0).gaussian
    tolerance = lib.by_precision(1e-6, 3e-3)
    lib.assert_close(gaussian.mean, 0.707107, tolerance)
    lib.assert_close(gaussian.variance, 0.25, tolerance)


@may_be_unreliable
def test_a_mode_that_was_not_reached_is_not_reliable(lib):
    target = polynomial_target(lib, square=-0.5, quartic=-1.0)
    with pytest.warns(ag.ConvergenceWarning):
        result = ag.laplace(target, lib.array(10), max_iterations=1, rng=0)
    assert result.reliable is False


def test_each_distinct_mode_counts_once(lib):
    starts = lib.array([-3.5, -2.5, -3.2, 2.6])
    result = ag.laplace(lib.target(two_modes), starts=starts, rng=0)
    tolerance = lib.by_precision(1e-6, 1e-2)
    lib.assert_close(result.log_evidence, 0, tolerance)
    lib.assert_close(result.gaussian.mean, 3, tolerance)
    assert np.mean(lib.floats(result.draws) < 0) == pytest.approx(0.3, abs=0.05)


def test_preconditioning_by_it_gives_a_standard_normal(lib):
    target = Normal.independent([0, 0], [0.1, 10]).target(lib)
    gaussian = ag.laplace(target, lib.array([1, 1]), rng=0).gaussian
    z = np.random.default_rng(0).standard_normal((5, 2))
    values = gaussian.precondition(target.unconstrained_log_density)(lib.array(z))
    # The target integrates to 2π, as exp(−|z|²/2) does.
    lib.assert_close(values, -np.sum(z**2, axis=-1) / 2, lib.by_precision(1e-5, 1e-2))
