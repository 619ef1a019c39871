"""The compact L-BFGS inverse Hessian against dense BFGS algebra."""

from typing import Any, NamedTuple

import numpy as np
import pytest
from scipy import stats

from anygauss._backend.ops import ops_of
from anygauss._optimize import inverse_hessian
from tests.support import assert_close, host

PATHS = 3


class Built(NamedTuple):
    ops: Any
    compact: Any
    dense: np.ndarray
    history: int


def dense_bfgs(diagonal, pairs):
    """Apply the textbook update for each pair, oldest first."""
    matrix = np.diag(diagonal)
    for step, fall in pairs:
        projection = np.eye(len(step)) - np.outer(step, fall) / (step @ fall)
        matrix = projection @ matrix @ projection.T + np.outer(step, step) / (
            step @ fall
        )
    return matrix


def updated_diagonal(diagonal, step, fall):
    """Gilbert and Lemaréchal's update, as Zhang et al. (2022) give it."""
    a, b, c = fall @ (diagonal * fall), fall @ step, step @ (step / diagonal)
    return 1 / (a / (b * diagonal) + fall**2 / b - a * step**2 / (b * c * diagonal**2))


# The dimension, the history and the number of updates.
SIZES = {
    "no pairs": (4, 3, 0),
    "not yet full": (9, 3, 2),
    "wrapped around": (9, 3, 11),
    "one pair": (5, 1, 4),
    "more pairs than dimensions": (2, 6, 8),
    "one dimension": (1, 3, 5),
}


@pytest.fixture(params=SIZES.values(), ids=SIZES)
def built(request, eager):
    """Feed each path its own pairs, and reject some, so that their rings differ."""
    dim, history, updates = request.param
    random, ops = np.random.default_rng(0), ops_of(eager.array(0))
    compact = inverse_hessian.identity(ops, (PATHS, dim), history)
    pairs, diagonals = [[] for _ in range(PATHS)], np.ones((PATHS, dim))
    for index in range(updates):
        steps = random.normal(size=(PATHS, dim))
        falls = steps * random.uniform(0.5, 4, size=(PATHS, dim))
        kept = np.array([True, index % 2 == 0, index % 3 != 0])
        for path in np.flatnonzero(kept):
            pairs[path].append((steps[path], falls[path]))
            diagonals[path] = updated_diagonal(diagonals[path], *pairs[path][-1])
        scaling = (kept / np.sqrt(np.vecdot(steps, falls)))[:, None]
        with np.errstate(all="ignore"):
            compact = inverse_hessian.update(
                ops,
                compact,
                eager.array(steps * scaling),
                eager.array(falls * scaling),
                eager.array(kept, "bool"),
                ops.arange(history + 1),
            )
    dense = [dense_bfgs(diagonals[i], pairs[i][-history:]) for i in range(PATHS)]
    return Built(ops, compact, np.array(dense), history)


def test_multiply(built):
    ops, compact, dense, _ = built
    vectors = np.random.default_rng(1).normal(size=dense.shape[:2])
    product = inverse_hessian.multiply(ops, compact, ops.array(vectors))
    assert_close(product, np.matvec(dense, vectors))


def test_draws_have_its_covariance(built):
    # The map is linear, so the images of the unit vectors are a square root.
    ops, compact, dense, history = built
    units = np.stack([np.eye(dense.shape[-1] + history + 1)] * PATHS)
    root = host(inverse_hessian.draw(ops, compact, ops.array(units))[0])
    assert_close(root.mT @ root, dense)


def test_draws_come_with_their_log_densities(built):
    ops, compact, dense, history = built
    dim = dense.shape[-1]
    normals = np.random.default_rng(1).normal(size=(PATHS, 5, dim + history + 1))
    offsets, values = map(host, inverse_hessian.draw(ops, compact, ops.array(normals)))
    for path, covariance in enumerate(dense):
        expected = stats.multivariate_normal(cov=covariance).logpdf(offsets[path])
        assert_close(values[path] - dim / 2 * np.log(2 * np.pi), expected, 1e-8)


def test_to_gaussian(built):
    ops, compact, dense, history = built
    dim, mean = dense.shape[-1], ops.full(dense.shape[:2], 3.0)
    found = inverse_hessian.to_gaussian(ops, mean, compact)
    scale, directions = host(found.scale), host(found.directions)
    identity = np.stack([np.eye(min(dim, 2 * history))] * PATHS)
    assert_close(directions @ directions.mT, identity)
    inner = directions.mT @ ((host(found.variances) - 1)[..., None] * directions)
    assert_close(scale[..., None] * (np.eye(dim) + inner) * scale[:, None], dense)
    assert_close(found.mean, mean, 0)
