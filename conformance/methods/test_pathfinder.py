"""`pathfinder`."""

import tracemalloc

import numpy as np
import pytest

import anygauss as ag
from conformance.support.densities import (
    CORRELATED,
    Normal,
    ladder,
    ladder_with_gradient,
    polynomial_target,
    quadratic_with_gradient,
)
from conformance.support.methods import (
    assert_draws_match,
    assert_gaussian_matches,
    may_be_unreliable,
)


@may_be_unreliable
@pytest.mark.compiled_float32
def test_approximates_a_correlated_gaussian(lib):
    result = ag.pathfinder(CORRELATED.target(lib, 3.0), lib.array([0] * 4), rng=0)
    evidence = CORRELATED.log_normaliser + 3
    assert_draws_match(lib.floats(result.draws), CORRELATED.mean, CORRELATED.sd)
    assert lib.floats(result.log_evidence) == pytest.approx(evidence, abs=0.1)
    assert evidence - 0.5 < lib.floats(result.elbo) < evidence + 0.2


def test_is_exact_on_an_isotropic_gaussian(lib):
    normal = Normal.independent([1, -2, 3, 0], [0.01] * 4)
    target = normal.target(lib, value_and_grad=quadratic_with_gradient)
    result = ag.pathfinder(target, lib.array([0] * 4), rng=0)
    tolerance = lib.by_precision(1e-4, 2e-2)
    for gaussian in result.paths.gaussian:
        assert_gaussian_matches(lib, gaussian, normal, tolerance)
    lib.assert_close(result.paths.elbo, [normal.log_normaliser] * 4, tolerance / 10)


def test_a_start_at_the_mode_succeeds(lib):
    target = polynomial_target(lib, square=-1 / 8)
    result = ag.pathfinder(target, lib.array(0), rng=0)
    first, normal = result.paths.gaussian[0], Normal.independent([0], [2])
    assert_gaussian_matches(lib, first, normal, lib.by_precision(1e-6, 1e-2))
    assert lib.statuses(result.paths.status)[0] == ag.Status.CONVERGED


def test_a_path_on_a_plateau_fails_alone(lib):
    target = polynomial_target(lib, square=-0.5, floor=-50.0)
    result = ag.pathfinder(target, starts=lib.array([1, -2, 20]), rng=0)
    paths, tolerance = result.paths, lib.by_precision(1e-6, 2e-3)
    lib.assert_close(paths.elbo, [0.918939, 0.918939, -np.inf], tolerance)
    lib.assert_close(paths.gaussian.mean, [0, 0, 20], tolerance)
    lib.assert_close(paths.gaussian.variance, [1, 1, 1], tolerance)
    converged = lib.statuses(paths.status) == ag.Status.CONVERGED
    assert converged.tolist() == [True, True, False]
    assert_draws_match(lib.floats(result.draws), 0, 1)


def test_every_path_failing_is_an_error(lib):
    target = polynomial_target(lib, square=-0.5, floor=-50.0)
    with pytest.raises(ag.NoApproximationError):
        ag.pathfinder(target, starts=lib.array([30, -40, 20]), rng=0)


def test_only_the_first_path_starts_at_init(lib):
    # Around init all is flat, so only a jittered path can reach the bump at 0.
    target = polynomial_target(lib, square=-0.5, floor=-2.0)
    paths = ag.pathfinder(target, lib.array(2.1), paths=32, draws=0, rng=0).paths
    failed, means = lib.floats(paths.elbo) == -np.inf, lib.floats(paths.gaussian.mean)
    assert failed[0]
    assert means[0] == pytest.approx(2.1)
    assert not failed.all()
    assert np.all(np.abs(means[failed] - 2.1) < 2)


def test_a_jittered_start_outside_the_support_is_drawn_again(lib):
    target = polynomial_target(lib, square=-5e3, edge=0.1)
    paths = ag.pathfinder(target, lib.array(0.02), paths=32, draws=0, rng=0).paths
    lib.assert_close(paths.gaussian.variance, [1e-4] * 32, 1e-2, relative=True)


@pytest.mark.only("numpy")
@pytest.mark.float64
def test_memory_does_not_grow_with_the_path(lib):
    roots = np.arange(1.0, 2001)
    target = lib.target(ladder, roots, value_and_grad=ladder_with_gradient)

    exact = {"paths": 1, "tolerance": 1e-12, "rel_obj_tolerance": 0}

    def peak(limit):
        tracemalloc.start()
        try:
            result = ag.pathfinder(
                target,
                np.ones_like(roots),
                max_iterations=limit,
                draws=0,
                rng=0,
                **exact,
            )
            return tracemalloc.get_traced_memory()[1], result.paths.iterations[0]
        finally:
            tracemalloc.stop()

    (short, few), (long, many) = peak(50), peak(1000)
    assert many > 3 * few
    assert long < 1.2 * short
