"""The order in which resampled rows come, against NumPy's `argsort`."""

import numpy as np
import pytest

from anygauss._backend.ops import ops_of
from anygauss._distributions.resampling import random_order

pytestmark = pytest.mark.compiled_float32


@pytest.mark.parametrize("size", [1, 1000, 5000])
def test_it_sorts_the_uniforms(lib, size):
    ranks = np.random.default_rng(0).permuted([np.arange(size)] * 2, axis=-1)
    uniforms = lib.array(ranks / size)
    order = random_order(ops_of(uniforms), uniforms)
    np.testing.assert_array_equal(lib.host(order), np.argsort(ranks))
