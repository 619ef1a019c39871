"""Pareto smoothing, on any weights."""

import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import logsumexp

import anygauss as ag
from tests.properties.strategies import generators, libraries
from tests.support import assert_close, host


@st.composite
def pareto_weights(draw, sizes=(30, 100, 777)):
    """Log weights with a tail of some shape, and no ties."""
    shape, size = draw(st.floats(0.05, 1.5)), draw(st.sampled_from(sizes))
    return shape * draw(generators).exponential(size=size)


entries = st.floats(-1e4, 1e4) | st.floats(-3, 3) | st.just(-np.inf)
any_weights = arrays(float, st.integers(1, 120), elements=entries)


@given(any_weights, libraries, st.sampled_from(["float32", "float64"]))
def test_any_weights_come_out_normalised(raw, library, dtype):
    assume(np.isfinite(raw).any())
    result = ag.psis(library.array(raw, dtype))
    smoothed = host(result.log_weights)
    assert smoothed.dtype == dtype
    assert_close(logsumexp(smoothed), 0.0, 1e-5)
    assert (smoothed[raw == -np.inf] == -np.inf).all()
    assert not np.isnan(host(result.pareto_k))
    assert 1 - 1e-5 <= result.ess <= np.isfinite(raw).sum() * (1 + 1e-5)
    assert bool(result.reliable) == bool(result.pareto_k < result.threshold)


@given(pareto_weights(), generators, st.floats(-1e4, 1e4), libraries)
def test_order_and_constants_do_not_matter(raw, random, constant, library):
    order = random.permutation(len(raw))
    first, second = ag.psis(raw), ag.psis(library.array(raw[order] + constant))
    assert_close(second.log_weights, first.log_weights[order], 1e-7)
    assert_close((second.pareto_k, second.ess), (first.pareto_k, first.ess), 1e-6)


@given(pareto_weights())
def test_only_the_tail_changes_and_it_keeps_its_order(raw):
    raw, size = np.sort(raw), len(raw)
    smoothed = ag.psis(raw).log_weights
    smoothed = smoothed - smoothed[0] + raw[0]
    body = size - int(np.ceil(min(size / 5, 3 * np.sqrt(size))))
    assert_close(smoothed[:body], raw[:body])
    assert (np.diff(smoothed) >= 0).all()
    assert smoothed[-1] <= raw[-1] + 1e-9


@given(st.lists(pareto_weights([100]), min_size=1, max_size=3), libraries)
def test_rows_are_smoothed_separately(rows, library):
    together = ag.psis(library.array([*rows, np.zeros(100)]))
    for index, row in enumerate(rows):
        assert_close(together.log_weights[index], ag.psis(row).log_weights)
        assert_close(together.pareto_k[index], ag.psis(row).pareto_k)


# At these sizes the tail's length is whole, so that no rounding rule comes in.
@given(pareto_weights([100, 2500]))
def test_arviz_agrees(raw):
    import arviz

    if hasattr(arviz, "psislw"):
        log_weights, pareto_k = arviz.psislw(raw.copy())
    else:
        from arviz_stats.base import array_stats

        log_weights, pareto_k = array_stats.psislw(-raw)  # It takes log likelihoods.
    result = ag.psis(raw)
    assert_close(result.pareto_k, pareto_k, 1e-8)
    assert_close(result.log_weights, log_weights, 0.02)


@given(any_weights, st.integers(1, 300), libraries)
def test_resampling_follows_the_weights(raw, n, library):
    assume(np.isfinite(raw).any())
    weighted = ag.Weighted(library.array(np.arange(len(raw))), library.array(raw))
    chosen = host(weighted.resample(n, rng=0)).astype(int)
    counts, shares = (
        np.bincount(chosen, minlength=len(raw)),
        np.exp(raw - logsumexp(raw)),
    )
    assert not counts[raw == -np.inf].any()
    assert (abs(counts - n * shares) <= 1 + 5 * np.sqrt(n * shares)).all()

    (positive,) = np.nonzero(np.isfinite(raw))
    every = weighted.resample(len(positive), rng=0, replace=False)
    assert sorted(host(every)) == list(positive)
