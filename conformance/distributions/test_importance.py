"""`importance`: which Gaussian draws each row, and what the row weighs."""

import math

import numpy as np
import pytest

import anygauss as ag
from conformance.support.densities import (
    CORRELATED,
    Normal,
    polynomial_target,
    positive_gamma_target,
)
from conformance.support.methods import assert_draws_match

WIDE = Normal(CORRELATED.mean + 0.2, 1.5 * CORRELATED.covariance)
FAR = Normal.independent([3, -3, 3, -3], [1, 2, 0.5, 1])


def gaussian(lib, normal):
    return ag.Gaussian.from_covariance(*map(lib.array, normal))


def log_target(x):
    return CORRELATED.log_density(x) + CORRELATED.log_normaliser


@pytest.mark.compiled_float32
def test_weights_are_raw_log_ratios(lib):
    weighted = ag.importance(CORRELATED.target(lib), gaussian(lib, WIDE), 1000, rng=0)
    x = lib.floats(weighted.draws)
    assert_draws_match(x, WIDE.mean, WIDE.sd)
    lib.assert_close(weighted.log_weights, log_target(x) - WIDE.log_density(x))
    assert lib.floats(weighted.log_evidence) == pytest.approx(
        CORRELATED.log_normaliser, abs=0.15
    )


@pytest.mark.parametrize("mixture", [False, True])
def test_each_gaussian_of_a_stack_draws_its_own_block(lib, mixture):
    stack = ag.Gaussian.stack([gaussian(lib, WIDE), gaussian(lib, FAR)])
    weighted = ag.importance(
        CORRELATED.target(lib), stack, 1000, rng=0, mixture=mixture
    )
    x = lib.floats(weighted.draws)
    assert_draws_match(x[:1000], WIDE.mean, WIDE.sd)
    assert_draws_match(x[1000:], FAR.mean, FAR.sd)
    wide, far = WIDE.log_density(x), FAR.log_density(x)
    own = np.concat([wide[:1000], far[1000:]])
    log_q = np.logaddexp(wide, far) - math.log(2) if mixture else own
    lib.assert_close(weighted.log_weights, log_target(x) - log_q)


@pytest.mark.compiled_float32
@pytest.mark.parametrize("offset", [0.0, -1e5])
def test_an_exact_proposal_has_equal_weights(lib, offset):
    standard = Normal.independent([0] * 4, [1] * 4)
    target = standard.target(lib, offset)
    weighted = ag.importance(target, gaussian(lib, standard), 1000, rng=0)
    result = ag.psis(weighted.log_weights)
    lib.assert_close(result.ess, 1000)
    lib.assert_close(result.pareto_k, -np.inf)
    assert lib.host(result.reliable)


def test_draws_are_constrained_and_weights_hold_the_jacobian(lib):
    proposal = ag.Gaussian.diagonal(lib.array(0), lib.array(1))
    weighted = ag.importance(positive_gamma_target(lib), proposal, 1000, rng=0)
    x = lib.floats(weighted.draws)
    log_q = Normal.independent([0], [1]).log_density(np.log(x)[:, None])
    lib.assert_close(weighted.log_weights, 3 * np.log(x) - 2 * x - log_q)


@pytest.mark.parametrize("outside", [math.nan, math.inf, -math.inf])
def test_draws_outside_the_support_weigh_nothing(lib, outside):
    target = polynomial_target(lib, square=-0.5, edge=1.0, outside=outside)
    proposal = ag.Gaussian.diagonal(lib.array(0), lib.array(1))
    weighted = ag.importance(target, proposal, 1000, rng=0)
    inside = lib.floats(weighted.draws) <= 1
    assert 0 < inside.mean() < 1
    expected = np.where(inside, math.log(2 * math.pi) / 2, -np.inf)
    lib.assert_close(weighted.log_weights, expected)


def test_no_draw_inside_the_support_is_an_error(lib):
    target = polynomial_target(lib, square=-0.5, edge=-20.0)
    with pytest.raises(ag.NoApproximationError):
        ag.importance(
            target, ag.Gaussian.diagonal(lib.array(0), lib.array(1)), 1000, rng=0
        )
