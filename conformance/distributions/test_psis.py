"""Pareto smoothing, against values computed by the recipe of R's loo."""

import math

import numpy as np
import pytest

import anygauss as ag
from conformance.support.weights import ONE_DOMINANT, pareto


def assert_diagnosis(lib, result, pareto_k, ess=None):
    """Compare with values that are known to six and four decimals."""
    tolerance = lib.by_precision(1e-6, 1e-3)
    lib.assert_close(result.pareto_k, pareto_k, tolerance)
    if ess is not None:
        lib.assert_close(result.ess, ess, 2 * tolerance)


def normalised(log_weights):
    return log_weights - np.logaddexp.reduce(log_weights)


@pytest.mark.compiled_float32
@pytest.mark.parametrize("constant", [-1500, 0, 1500])
def test_a_constant_changes_nothing(lib, constant):
    result = ag.psis(lib.array(pareto(100, 0.5) + constant))
    assert_diagnosis(lib, result, 0.491960, 57.5515)


@pytest.mark.parametrize(
    ("size", "shape", "pareto_k", "ess", "reliable"),
    [
        (100, 0.2, 0.319621, 94.3322, True),
        (1000, 0.5, 0.497086, 444.2133, True),
        (1000, 0.9, 0.844266, 38.1443, False),
    ],
)
def test_the_tail_is_smoothed_whatever_its_shape(
    lib, size, shape, pareto_k, ess, reliable
):
    result = ag.psis(lib.array(pareto(size, shape)))
    assert_diagnosis(lib, result, pareto_k, ess)
    assert result.threshold == pytest.approx(min(1 - 1 / math.log10(size), 0.7))
    assert lib.host(result.reliable) == reliable
    weights = np.exp(lib.floats(result.log_weights))
    assert weights.sum() == pytest.approx(1, lib.rounding)
    assert 1 / np.sum(weights**2) == pytest.approx(ess, lib.by_precision(2e-6, 2e-3))


@pytest.mark.compiled_float32
def test_equal_weights_are_a_perfect_fit(lib):
    result = ag.psis(lib.array(np.zeros(100)))
    lib.assert_close(result.log_weights, np.full(100, -math.log(100)))
    assert_diagnosis(lib, result, -np.inf, 100)
    assert lib.host(result.reliable)


@pytest.mark.parametrize("size", [1, 4, 20, 25])
def test_too_short_a_tail_leaves_the_weights_raw(lib, size):
    result = ag.psis(lib.array(pareto(size, 0.5)))
    lib.assert_close(result.log_weights, normalised(pareto(size, 0.5)))
    lib.assert_close(result.pareto_k, np.inf)
    assert not lib.host(result.reliable)


def test_a_tail_of_six_is_fitted(lib):
    assert_diagnosis(lib, ag.psis(lib.array(pareto(30, 0.5))), 0.440206)


@pytest.mark.compiled_float32
def test_one_dominant_weight_is_unreliable_and_not_nan(lib):
    result = ag.psis(lib.array(ONE_DOMINANT))
    assert_diagnosis(lib, result, np.inf, 1)
    lib.assert_close(result.log_weights, ONE_DOMINANT)
    assert not lib.host(result.reliable)


def padded(size):
    return np.concat([pareto(size, 0.5), np.full(100 - size, -np.inf)])


def test_zero_weights_count_as_draws(lib):
    assert_diagnosis(lib, ag.psis(lib.array(padded(90))), 0.491960, 52.4550)


@pytest.mark.compiled_float32
@pytest.mark.parametrize("size", [90, 17])
def test_zero_weights_stay_zero(lib, size):
    smoothed = lib.floats(ag.psis(lib.array(padded(size))).log_weights)
    assert np.all(smoothed[size:] == -np.inf)
    assert np.all(np.isfinite(smoothed[:size]))


@pytest.mark.parametrize("value", [-np.inf, np.inf, np.nan])
def test_weights_that_mean_nothing_are_refused(lib, value):
    with pytest.raises(ValueError, match="log_weights"):
        ag.psis(lib.array(np.full(100, value)))


def test_the_order_of_the_weights_is_kept(lib):
    order, raw = np.random.default_rng(0).permutation(100), pareto(100, 0.5)
    in_order = lib.floats(ag.psis(lib.array(raw)).log_weights)
    lib.assert_close(ag.psis(lib.array(raw[order])).log_weights, in_order[order])


def test_rows_are_smoothed_on_their_own(lib):
    rows = [pareto(100, 0.5), pareto(100, 0.2), np.zeros(100), ONE_DOMINANT]
    result = ag.psis(lib.array(np.reshape(rows, (2, 2, 100))))
    pareto_k = [[0.491960, 0.319621], [-np.inf, np.inf]]
    assert_diagnosis(lib, result, pareto_k, [[57.5515, 94.3322], [100, 1]])


def test_relative_efficiency_scales_the_ess(lib):
    # At 100 draws the tail is the largest fifth, with r_eff of 0.5 as with 1.
    result = ag.psis(lib.array(pareto(100, 0.5)), r_eff=0.5)
    assert_diagnosis(lib, result, 0.491960, 57.5515 / 2)


def test_a_second_call_gives_the_same_and_the_input_is_untouched(lib):
    raw = lib.array(pareto(100, 0.5))
    first, second = ag.psis(raw), ag.psis(raw)
    lib.assert_close(second.log_weights, first.log_weights, 0)
    lib.assert_close(raw, lib.array(pareto(100, 0.5)), 0)
