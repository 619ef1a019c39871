"""`Weighted`: smoothing, resampling, summaries and the evidence."""

import numpy as np
import pytest

import anygauss as ag
from conformance.support.weights import ONE_DOMINANT, pareto


def numbered(lib, log_weights):
    """Make draws that each hold their own row's number."""
    rows = np.arange(len(log_weights))
    draws = lib.tree({"row": rows, "pair": np.stack([rows, -rows], axis=-1)})
    return ag.Weighted(draws, lib.array(log_weights))


def rows_of(lib, draws):
    rows = lib.floats(draws["row"])
    lib.assert_close(draws["pair"], np.stack([rows, -rows], axis=-1), 0)
    return rows.astype(int)


def test_log_evidence_is_the_log_of_the_mean_weight(lib):
    raw = pareto(100, 0.5)
    expected = np.log(np.mean(np.exp(raw))) - 1500
    lib.assert_close(
        numbered(lib, raw - 1500).log_evidence, expected, lib.rounding / 100
    )


def test_smooth_changes_the_weights_alone(lib):
    weighted = numbered(lib, pareto(100, 0.5))
    smoothed = weighted.smooth()
    lib.assert_close(smoothed.log_weights, ag.psis(weighted.log_weights).log_weights)
    lib.assert_close(weighted.log_weights, pareto(100, 0.5))
    np.testing.assert_array_equal(rows_of(lib, smoothed.draws), np.arange(100))


@pytest.mark.compiled_float32
def test_resampling_follows_the_weights_in_random_order(lib):
    shares = np.array([0.1, 0.2, 0.3, 0.4])
    weighted = numbered(lib, [-np.inf, *np.log(shares) - 1500, -np.inf])
    rows = rows_of(lib, weighted.resample(20_000, rng=0))
    assert set(rows) == {1, 2, 3, 4}
    for half in (rows[:10_000], rows[10_000:]):
        np.testing.assert_allclose(np.bincount(half)[1:] / 10_000, shares, atol=0.025)


@pytest.mark.compiled_float32
def test_draws_without_replacement_are_distinct_though_weights_underflow(lib):
    rows = rows_of(lib, numbered(lib, ONE_DOMINANT).resample(4, rng=0, replace=False))
    assert len(set(rows)) == len(rows) == 4
    assert 0 in rows


def test_draws_without_replacement_never_take_a_zero_weight(lib):
    weighted = numbered(lib, [0, -np.inf, -2000, -np.inf, -1])
    assert sorted(rows_of(lib, weighted.resample(3, rng=0, replace=False))) == [0, 2, 4]
    with pytest.raises(ValueError, match="positive weight"):
        weighted.resample(4, rng=0, replace=False)


@pytest.mark.parametrize("replace", [True, False])
def test_resampling_follows_the_seed(lib, replace):
    weighted = numbered(lib, pareto(100, 0.5))
    first, same, other = (
        rows_of(lib, weighted.resample(50, rng=seed, replace=replace))
        for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(first, same)
    assert not np.array_equal(first, other)


def test_summary_weighs_the_draws(lib):
    grid = np.linspace(-5, 7, 4001)
    weighted = ag.Weighted(lib.tree({"x": grid}), lib.array(-((grid - 1) ** 2) / 2))
    expected = {"mean": 1, "sd": 1, "5%": 1 - 1.645, "50%": 1, "95%": 1 + 1.645}
    row = weighted.summary()["x"]
    assert {name: row[name] for name in expected} == pytest.approx(expected, abs=0.01)


def test_no_weight_at_all_is_refused(lib):
    with pytest.raises(ValueError, match="log_weights"):
        numbered(lib, [-np.inf] * 100)
