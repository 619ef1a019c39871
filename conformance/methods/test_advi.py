"""`advi`."""

import numpy as np
import pytest

import anygauss as ag
from conformance.support.densities import CORRELATED, Normal, polynomial_target
from conformance.support.methods import (
    assert_covariance_matches,
    assert_draws_match,
    assert_gaussian_matches,
    assert_near_mean,
    may_be_unreliable,
    run,
)

ZEROS = [0] * 4


@may_be_unreliable
@pytest.mark.compiled_float32
def test_mean_field_finds_the_conditional_variances(lib):
    target = CORRELATED.target(lib)
    result = run("advi", target, lib.array(ZEROS), steps=500, gradient_draws=64)
    conditional = Normal(CORRELATED.mean, np.diag(1 / np.diag(CORRELATED.precision)))
    assert result.gaussian.rank == 0
    assert_near_mean(lib.floats(result.gaussian.mean), CORRELATED, 0.2)
    assert_covariance_matches(
        lib.floats(result.gaussian.covariance()), conditional, 0.15
    )
    # At this optimum the bound is the conditional Gaussian's own normaliser.
    assert lib.floats(result.elbo) == pytest.approx(conditional.log_normaliser, abs=0.5)


@pytest.mark.long
def test_one_draw_a_step_fits_independent_coordinates(lib):
    normal = Normal.independent([1, -2, 3, 0], [0.3, 1, 2, 3])
    starts = lib.array([ZEROS] * 8)
    result = ag.advi(normal.target(lib), starts=starts, steps=1500, rng=0)
    # One run errs by about 0.04 sds, so the mean of eight is held to several of its errors.
    fits = result.paths.gaussian
    assert_near_mean(lib.floats(fits.mean).mean(axis=0), normal, 0.1)
    assert_covariance_matches(lib.floats(fits.covariance()).mean(axis=0), normal, 0.1)
    assert_draws_match(lib.floats(result.draws), normal.mean, normal.sd)


@pytest.mark.long
def test_full_rank_finds_the_covariance(lib):
    result = run("advi", CORRELATED.target(lib), lib.array(ZEROS), rank=4, steps=3000)
    assert_gaussian_matches(lib, result.gaussian, CORRELATED, 0.1)
    lib.assert_close(result.elbo, CORRELATED.log_normaliser, 0.01)
    assert result.reliable
    # It began with independent coordinates. Single early entries are noisy.
    (trace,) = lib.floats(result.paths.trace)
    assert len(trace) == 3000 // 50
    assert trace[-1] == pytest.approx(CORRELATED.log_normaliser, abs=0.1)
    assert trace[:10].mean() < trace[-10:].mean()


@pytest.mark.only("numpy", "jax")
@pytest.mark.float64
def test_full_rank_finds_the_covariance_at_the_defaults(lib):
    starts = lib.array([ZEROS] * 10)
    result = ag.advi(CORRELATED.target(lib), starts=starts, rank=4, draws=0, rng=0)
    for gaussian in result.paths.gaussian:
        assert_gaussian_matches(lib, gaussian, CORRELATED, 0.3)


LOADING = np.array([1.5, -1.0, 1.0, 0.5])


def one_factor(diagonal):
    return Normal(CORRELATED.mean, np.outer(LOADING, LOADING) + np.diag(diagonal) ** 2)


@pytest.mark.long
@pytest.mark.parametrize("first", [0.5, 0.0], ids=["ordinary", "drifting_to_zero"])
def test_one_column_finds_one_factor(lib, first):
    normal = one_factor([first, 0.7, 1.0, 0.6])
    gaussian = run(
        "advi", normal.target(lib), lib.array(ZEROS), rank=1, steps=600
    ).gaussian
    assert gaussian.rank == 1
    # D approaches 0 only slowly, as the bound flattens.
    assert divergence(lib, gaussian, normal) < 0.04


def divergence(lib, gaussian, normal):
    """Give KL(gaussian ‖ normal)."""
    ratio = normal.precision @ lib.floats(gaussian.covariance())
    gap = lib.floats(gaussian.mean) - normal.mean
    spread = np.trace(ratio) - len(gap) - np.linalg.slogdet(ratio)[1]
    return (spread + gap @ normal.precision @ gap) / 2


def test_stays_accurate_when_an_entry_of_the_diagonal_has_all_but_vanished(lib):
    scale = np.array([lib.by_precision(1e-6, 1e-2), 0.7, 1.0, 0.6])
    normal, direction = one_factor(scale), LOADING / scale
    parts = normal.mean + 0.2, scale, [direction], [1 + direction @ direction]
    start = ag.Gaussian.low_rank(*map(lib.array, parts))
    result = run("advi", normal.target(lib), start, rank=1)
    assert_gaussian_matches(lib, result.gaussian, normal, 0.1)


@pytest.mark.parametrize("rank", [0, 4])
def test_starts_from_a_gaussian(lib, rank):
    # From unit covariance, 100 steps could not get near these scales.
    units = np.array([1e-2, 1, 1e2, 1e3])
    shape = CORRELATED.covariance if rank else np.eye(4)
    normal = Normal(10 * units, np.outer(units, units) * shape)
    start = ag.Gaussian.from_covariance(*map(lib.array, normal))
    result = run("advi", normal.target(lib), start, rank=rank, steps=100)
    assert_gaussian_matches(lib, result.gaussian, normal, 0.1)


@may_be_unreliable
@pytest.mark.parametrize("draws", [1, 16])
def test_steps_outside_the_support_are_skipped(lib, draws):
    target = polynomial_target(lib, square=-0.5, edge=3.0)
    result = run("advi", target, lib.array(2.5), gradient_draws=draws)
    assert result.evaluations.rejected > 0
    assert_gaussian_matches(lib, result.gaussian, Normal.independent([0], [1]), 0.2)
    assert np.all(lib.floats(result.draws) <= 3)
    assert np.isfinite(lib.floats(result.paths.trace)[0, -1])


@pytest.mark.long
def test_the_trace_reaches_the_elbo_from_60_sds_away(lib):
    normal = Normal.independent([20, -20, 20, 20], [0.3, 1, 2, 3])
    start = ag.Gaussian.diagonal(lib.array(ZEROS), 1.0)
    result = run("advi", normal.target(lib), start, steps=600)
    (trace,) = lib.floats(result.paths.trace)
    assert 1 < len(trace) < lib.host(result.paths.iterations)[0]
    assert trace[-1] == pytest.approx(normal.log_normaliser, abs=0.1)
    assert_gaussian_matches(lib, result.gaussian, normal, 0.1)
    assert result.reliable
