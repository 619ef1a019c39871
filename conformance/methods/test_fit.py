"""`fit`."""

import math

import numpy as np
import pytest

import anygauss as ag
from conformance.support.densities import (
    CORRELATED,
    Normal,
    ladder,
    ladder_with_gradient,
    namespace,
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


def funnel(x):
    """Give Neal's funnel: v ~ N(0, 3²), and the rest N(0, exp v)."""
    xp, v, rest = namespace(x), x[:, 0], x[:, 1:]
    return (
        -(v**2) / 18 - rest.shape[1] * v / 2 - xp.sum(rest**2, axis=-1) * xp.exp(-v) / 2
    )


def funnel_is_right(draws):
    v = draws[:, 0]
    return abs(v.mean()) < 0.25 * 3 and abs(v.std() / 3 - 1) < 0.2


def cauchys(x):
    xp = namespace(x)
    return -xp.sum(xp.log1p(x**2), axis=-1)


def cauchys_are_right(draws):
    """Check the share of each margin that lies beyond its 50% and 90% intervals."""
    beyond = [np.mean(np.abs(draws) > edge, axis=0) for edge in (1, 6.3138)]
    return np.all(np.abs(beyond[0] - 0.5) < 0.1) and np.all(
        np.abs(beyond[1] - 0.1) < 0.06
    )


@may_be_unreliable
@pytest.mark.only("numpy", "jax")
@pytest.mark.float64
@pytest.mark.parametrize(
    ("density", "dim", "is_right"),
    [(funnel, 10, funnel_is_right), (cauchys, 5, cauchys_are_right)],
    ids=["funnel", "cauchys"],
)
def test_is_right_or_says_that_it_is_not(lib, density, dim, is_right):
    target, init, silently_wrong = lib.target(density), lib.array(np.zeros(dim)), []
    for seed in range(20):
        result = ag.fit(target, init, rng=seed)
        if result.reliable and not is_right(lib.floats(result.draws)):
            silently_wrong.append(seed)
    assert len(silently_wrong) <= 1
