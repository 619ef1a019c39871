"""`map_estimate`."""

import math

import numpy as np
import pytest

import anygauss as ag
from conformance.support.densities import (
    CORRELATED,
    polynomial_target,
    positive_gamma_target,
    quadratic_with_gradient,
    rosenbrock,
    two_modes,
)
from conformance.support.methods import assert_near_mean, may_not_converge

ROSENBROCK_START = [-1.2, 1.0]


@pytest.mark.compiled_float32
@pytest.mark.parametrize(
    "gradient",
    [None, quadratic_with_gradient],
    ids=["default_gradient", "own_gradient"],
)
def test_finds_a_gaussians_mean(lib, gradient):
    target = CORRELATED.target(lib, 3.0, value_and_grad=gradient)
    mode = ag.map_estimate(target, lib.array([5, -5, 5, 5]))
    assert mode.converged is True
    assert mode.status == ag.Status.CONVERGED
    assert 0 < mode.iterations < 50
    assert_near_mean(
        lib.floats(mode.position), CORRELATED, lib.by_precision(1e-6, 1e-2)
    )
    lib.assert_close(mode.unconstrained, mode.position, 0)
    lib.assert_close(mode.log_density, 3)
    lib.assert_close(mode.grad_norm, 0, lib.by_precision(1e-5, 3e-2))


@pytest.mark.float64
@pytest.mark.parametrize("constant", [-1e9, 1e9])
def test_a_large_constant_does_not_stop_it_short(lib, constant):
    mode = ag.map_estimate(CORRELATED.target(lib, constant), lib.array([5, -5, 5, 5]))
    assert mode.converged
    assert_near_mean(lib.floats(mode.position), CORRELATED, 1e-2)


def test_follows_rosenbrocks_valley(lib):
    mode = ag.map_estimate(lib.target(rosenbrock), lib.array(ROSENBROCK_START))
    assert mode.converged
    lib.assert_close(mode.position, [1, 1], lib.by_precision(1e-5, 1e-2))


@pytest.mark.parametrize("limit", range(1, 11))
def test_stopped_early_it_warns_and_reports_where_it_is(lib, limit):
    init = lib.array(ROSENBROCK_START)
    with pytest.warns(ag.ConvergenceWarning, match="max_iterations"):
        mode = ag.map_estimate(lib.target(rosenbrock), init, max_iterations=limit)
    assert mode.converged is False
    assert (mode.status, mode.iterations) == (ag.Status.MAX_ITERATIONS, limit)
    there, at_start = rosenbrock(
        np.array([lib.floats(mode.position), ROSENBROCK_START])
    )
    lib.assert_close(mode.log_density, there)
    assert there > at_start


@pytest.mark.parametrize(("jacobian", "x"), [(False, 1.0), (True, 1.5)])
def test_the_jacobian_is_left_out_unless_asked_for(lib, jacobian, x):
    mode = ag.map_estimate(
        positive_gamma_target(lib), lib.array(0.3), jacobian=jacobian
    )
    tolerance = lib.by_precision(1e-6, 3e-3)
    lib.assert_close(mode.position, x, tolerance)
    lib.assert_close(mode.unconstrained, math.log(x), tolerance)
    lib.assert_close(mode.log_density, (2 + jacobian) * math.log(x) - 2 * x)


def test_a_start_at_the_mode_has_converged_at_once(lib):
    mode = ag.map_estimate(polynomial_target(lib, square=-1 / 8), lib.array(0))
    assert (mode.converged, mode.iterations) == (True, 0)
    lib.assert_close(mode.position, 0)


@may_not_converge
def test_a_trough_is_not_a_mode(lib):
    mode = ag.map_estimate(
        polynomial_target(lib, square=1.0, quartic=-1.0), lib.array(0)
    )
    at_a_mode = abs(lib.floats(mode.position)) == pytest.approx(0.707107, abs=5e-3)
    assert mode.converged == at_a_mode


@pytest.mark.long
def test_an_improper_density_is_given_up_before_the_limit(lib):
    with pytest.warns(ag.ConvergenceWarning):
        mode = ag.map_estimate(polynomial_target(lib, linear=1.0), lib.array(0))
    assert not mode.converged
    assert mode.status != ag.Status.MAX_ITERATIONS


def test_each_start_finds_its_own_mode(lib):
    mode = ag.map_estimate(lib.target(two_modes), starts=lib.array([-3.5, 2.5, 3.8]))
    lib.assert_close(mode.position, [-3, 3, 3], lib.by_precision(1e-6, 2e-3))
    lib.assert_close(mode.log_density, two_modes(np.array([-3.0, 3, 3])))
    assert lib.host(mode.converged).tolist() == [True] * 3
    assert lib.statuses(mode.status).tolist() == [ag.Status.CONVERGED] * 3
    assert lib.host(mode.iterations).shape == lib.floats(mode.grad_norm).shape == (3,)


def test_a_start_that_fails_leaves_the_others(lib):
    target = polynomial_target(lib, square=-0.5, floor=-50.0)
    with pytest.warns(ag.ConvergenceWarning, match="1 of 3"):
        mode = ag.map_estimate(target, starts=lib.array([1, -2, 20]))
    assert lib.host(mode.converged).tolist() == [True, True, False]
    lib.assert_close(mode.position[:2], [0, 0], lib.by_precision(1e-6, 1e-2))
