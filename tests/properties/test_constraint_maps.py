"""Each constraint maps any coordinates into its set, one to one."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from anygauss import constraints
from tests.properties.strategies import libraries
from tests.support import assert_close, host


def is_correlation_factor(x):
    diagonal = np.linalg.diagonal(x)
    return (x == np.tril(x)).all() & (diagonal > 0) & np.isclose((x**2).sum(-1), 1)


LENGTHS, TRIANGLES = [1, 2, 5], [1, 3, 6]
# The constraint, the lengths of its coordinates, and the test of its set.
SETS = {
    "positive": (constraints.positive, LENGTHS, lambda x: x > 0),
    "greater_than": (constraints.greater_than(-3), LENGTHS, lambda x: x > -3),
    "less_than": (constraints.less_than(5), LENGTHS, lambda x: x < 5),
    "interval": (constraints.interval(-2, 7), LENGTHS, lambda x: (x > -2) & (x < 7)),
    "ordered": (constraints.ordered, LENGTHS, lambda x: np.diff(x) > 0),
    "positive_ordered": (
        constraints.positive_ordered,
        LENGTHS,
        lambda x: np.diff(x, prepend=0) > 0,
    ),
    "simplex": (
        constraints.simplex,
        LENGTHS,
        lambda x: (x > 0).all() & np.isclose(x.sum(-1), 1),
    ),
    "zero_sum": (constraints.zero_sum, LENGTHS, lambda x: np.isclose(x.sum(-1), 0)),
    "correlation_cholesky": (
        constraints.correlation_cholesky,
        TRIANGLES,
        is_correlation_factor,
    ),
    "positive_definite": (
        constraints.positive_definite,
        TRIANGLES,
        lambda x: np.allclose(x, x.mT) & (np.linalg.eigvalsh(x) > 0),
    ),
}
each_set = pytest.mark.parametrize(
    ("constraint", "lengths", "holds"), SETS.values(), ids=SETS
)


def coordinates(lengths, reach):
    shapes = st.tuples(st.sampled_from([(), (2,), (2, 1)]), st.sampled_from(lengths))
    return arrays(
        float, shapes.map(lambda s: (*s[0], s[1])), elements=st.floats(-reach, reach)
    )


@each_set
@settings(max_examples=20)
@given(library=libraries, data=st.data())
def test_it_maps_into_its_set_and_back(constraint, lengths, holds, library, data):
    u = data.draw(coordinates(lengths, 2.5))
    x, _ = constraint.forward(library.array(u))
    assert np.all(holds(host(x)))
    assert_close(constraint.inverse(x), u, 1e-6)


@each_set
@settings(max_examples=20)
@given(library=libraries, data=st.data())
def test_far_out_in_float32_it_stays_finite(constraint, lengths, holds, library, data):
    u = library.array(data.draw(coordinates(lengths, 40)), "float32")
    for result in constraint.forward(u):
        assert result.dtype == u.dtype
        assert np.isfinite(host(result)).all()


@given(st.floats(-600, -1))
def test_an_interval_keeps_its_digits_beside_either_end(u):
    gap = 1 / (1 + np.exp(-u))
    assert_close(constraints.interval(0, 1).forward(np.array(u))[0], gap, 0, 1e-12)
    assert_close(constraints.interval(-1, 0).forward(np.array(-u))[0], -gap, 0, 1e-12)
