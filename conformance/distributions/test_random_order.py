"""The orders in which rows are resampled, and in which they come."""

import numpy as np
import pytest

from anygauss._backend.ops import ops_of
from anygauss._distributions.ordering import along_curve
from anygauss._distributions.resampling import random_order

pytestmark = pytest.mark.compiled_float32


@pytest.mark.parametrize("size", [1, 1000, 5000])
def test_it_sorts_the_uniforms(lib, size):
    ranks = np.random.default_rng(0).permuted([np.arange(size)] * 2, axis=-1)
    uniforms = lib.array(ranks / size)
    order = random_order(ops_of(uniforms), uniforms)
    np.testing.assert_array_equal(lib.host(order), np.argsort(ranks))


@pytest.mark.parametrize("dim", [1, 2, 5, 8])
def test_every_fourth_row_along_the_curve_has_nearly_the_mean_of_all(lib, dim):
    rows = 3 + np.random.default_rng(0).standard_normal((4000, dim)) * np.arange(
        1, dim + 1
    )
    placed = lib.array(rows)
    order = lib.host(along_curve(ops_of(placed), placed))
    np.testing.assert_array_equal(np.sort(order), np.arange(4000))
    errors = rows[order].reshape(1000, 4, dim).mean(axis=0) - rows.mean(axis=0)
    # In a random order, the errors' sd would be √(3/4000) of the rows'.
    assert np.sqrt(np.mean(errors**2 / rows.var(axis=0))) < 0.7 * np.sqrt(3 / 4000)
