"""`fit`."""

import math

import numpy as np
import pytest

import anygauss as ag
from conformance.support.densities import (
    CORRELATED,
    LOG_2PI,
    Normal,
    funnel,
    funnel_with_gradient,
    ladder,
    ladder_with_gradient,
    positive_gamma_target,
)
from conformance.support.methods import (
    assert_draws_match,
    assert_gaussian_matches,
    may_be_unreliable,
)


@pytest.mark.compiled_float32
def test_is_exact_on_a_gaussian(lib):
    result = ag.fit(CORRELATED.target(lib, 3.0), lib.array([0] * 4), rng=0)
    evidence = CORRELATED.log_normaliser + 3
    assert_gaussian_matches(lib, result.gaussian, CORRELATED, 0.02)
    assert_draws_match(lib.floats(result.draws), CORRELATED.mean, CORRELATED.sd)
    assert lib.floats(result.elbo) == pytest.approx(evidence, abs=0.01)
    assert lib.floats(result.log_evidence) == pytest.approx(evidence, abs=0.05)
    assert result.reliable is True


@pytest.mark.float64
def test_is_exact_on_an_ill_conditioned_gaussian(lib):
    normal = Normal.rotated(4, condition=1e8)
    result = ag.fit(normal.target(lib), lib.array([0] * 4), rng=0)
    assert_gaussian_matches(lib, result.gaussian, normal, 0.02)


def test_corrects_for_skew(lib):
    result = ag.fit(positive_gamma_target(lib), lib.array(0.3), rng=0)
    assert_draws_match(lib.floats(result.draws), 1.5, math.sqrt(3) / 2)  # Gamma(3, 2)
    assert lib.floats(result.log_evidence) == pytest.approx(math.log(1 / 4), abs=0.05)


def test_a_low_rank_fit_finds_the_scales_of_many_dimensions(lib):
    roots = np.geomspace(0.1, 10, 50)
    target = lib.target(ladder, roots, value_and_grad=ladder_with_gradient)
    result = ag.fit(target, lib.array(np.ones(50)), rank=2, rng=0)
    assert result.gaussian.rank <= 2
    lib.assert_close(result.gaussian.variance, roots**-2, 0.15, relative=True)
    assert_draws_match(lib.floats(result.draws), 0, 1 / roots)


def test_an_easy_posterior_ends_at_the_weights(lib):
    result = ag.fit(CORRELATED.target(lib, 3.0), lib.array([0] * 4), rng=0)
    assert np.isnan(result.summary().r_hat).all()
    assert result.evaluations.density + result.evaluations.gradient < 6000
    assert lib.floats(result.ess) == pytest.approx(1000, rel=0.05)


@pytest.mark.long
def test_chains_reach_the_neck_of_a_funnel(lib):
    target = lib.target(funnel, value_and_grad=funnel_with_gradient)
    result = ag.fit(target, lib.array(np.zeros(4)), rng=0)
    assert result.reliable is True
    assert lib.floats(result.ess) >= 400
    draws = lib.floats(result.draws)
    standard = np.column_stack(
        [draws[:, 0] / 3, draws[:, 1:] / np.exp(draws[:, :1] / 2)]
    )
    assert_draws_match(standard, 0, 1)
    assert 0.02 < np.mean(standard[:, 0] < -1.645) < 0.09
    error = lib.floats(result.log_evidence) - (2 * LOG_2PI + math.log(3))
    assert abs(error) < 4 * lib.floats(result.log_evidence_se) < 0.2


@may_be_unreliable
@pytest.mark.only("numpy", "torch", "cupy", "torch-cuda", "strict")
@pytest.mark.parametrize("limit", [40, 900])
def test_the_budget_holds(lib, limit):
    result = ag.fit(
        lib.target(funnel),
        lib.array(np.zeros(4)),
        max_evaluations=limit,
        draws=100,
        rng=0,
    )
    assert result.evaluations.rows <= limit
    assert result.concerns[0].kind is ag.ConcernKind.BUDGET
    assert np.isfinite(lib.floats(result.draws)).all()
