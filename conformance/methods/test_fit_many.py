"""`fit_many`."""

import numpy as np
import pytest

import anygauss as ag
from conformance.support.densities import CORRELATED, Normal, quadratic
from conformance.support.methods import assert_draws_match, assert_gaussian_matches

NORMALS = [
    CORRELATED,
    Normal.independent([10, 20, -30, 0], [0.1, 1, 5, 2]),
    Normal(-CORRELATED.mean, CORRELATED.precision),
]


def fit_all(lib, offsets):
    means = lib.array([normal.mean for normal in NORMALS])
    precisions = lib.array([normal.precision for normal in NORMALS])
    args = means, precisions, lib.array(offsets)
    return ag.fit_many(lib.target(quadratic), lib.array([0] * 4), args, rng=0)


def assert_row_is_right(lib, result, index, offset):
    row, normal = result[index], NORMALS[index]
    assert isinstance(row, ag.Approximation)
    assert row.reliable is True
    assert_gaussian_matches(lib, row.gaussian, normal, 0.02)
    assert_draws_match(lib.floats(row.draws), normal.mean, normal.sd)
    evidence = normal.log_normaliser + offset
    assert lib.floats(row.log_evidence) == pytest.approx(evidence, abs=0.05)
    lib.assert_close(row.draws, result.draws[index, ...], 0)


def test_each_row_is_its_own_data_sets_posterior(lib):
    offsets = [0, 5, -5]
    result = fit_all(lib, offsets)
    assert len(result) == 3
    assert lib.floats(result.draws).shape == (3, 1000, 4)
    assert lib.floats(result.gaussian.mean).shape == (3, 4)
    for value in (result.elbo, result.pareto_k, result.ess, result.log_evidence):
        assert lib.floats(value).shape == (3,)
    for index, offset in enumerate(offsets):
        assert_row_is_right(lib, result, index, offset)


@pytest.mark.parametrize("bad", [0, 1])
def test_one_bad_data_set_spoils_only_its_own_row(lib, bad):
    sound = np.arange(3) != bad
    with pytest.warns(ag.UnreliableWarning, match="1 of 3"):
        result = fit_all(lib, np.where(sound, 0, np.nan))
    np.testing.assert_array_equal(lib.host(result.reliable), sound)
    np.testing.assert_array_equal(
        lib.statuses(result.status) == ag.Status.CONVERGED, sound
    )
    assert np.all(np.isnan(lib.floats(result.draws)[bad]))
    for index in np.flatnonzero(sound).tolist():
        assert_row_is_right(lib, result, index, 0)
