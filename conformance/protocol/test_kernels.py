"""The kernels that a backend may speed up, against NumPy."""

import numpy as np
import pytest

pytestmark = [
    pytest.mark.compiled_float32,
    pytest.mark.parametrize("lead", [(), (2, 3)], ids=["single", "batch"]),
]


def normals(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def test_matvec(lib, lead):
    matrix, vector = normals(*lead, 4, 5), normals(*lead, 5)
    product = lib.backend.matvec(lib.array(matrix), lib.array(vector))
    lib.assert_close(product, np.einsum("...mn,...n", matrix, vector))


def test_vecmat(lib, lead):
    vector, matrix = normals(*lead, 4), normals(*lead, 4, 5)
    product = lib.backend.vecmat(lib.array(vector), lib.array(matrix))
    lib.assert_close(product, np.einsum("...m,...mn", vector, matrix))


def test_products_of_many_columns(lib, lead):
    matrix = normals(*lead, 3, 5000) / 100
    right, left = normals(*lead, 5000), normals(*lead, 3)
    product = lib.backend.matvec(lib.array(matrix), lib.array(right))
    lib.assert_close(product, np.matvec(matrix, right))
    product = lib.backend.vecmat(lib.array(left), lib.array(matrix))
    lib.assert_close(product, np.vecmat(left, matrix))


def test_materialize_changes_nothing(lib, lead):
    values = normals(*lead, 3)
    lib.assert_close(lib.backend.materialize(lib.array(values)), values)


@pytest.mark.parametrize("last", [0.5, -1.0, np.nan, np.inf, -np.inf])
def test_all_true_and_all_finite(lib, lead, last):
    values = np.ones(lead)
    values.flat[-1] = last
    assert bool(lib.backend.all_true(lib.array(values) > 0)) == (last > 0)
    assert bool(lib.backend.all_finite(lib.array(values))) == np.isfinite(last)


def test_vecmat_of_no_rows_is_zero(lib, lead):
    empty = lib.array(np.empty((*lead, 0))), lib.array(np.empty((*lead, 0, 5)))
    lib.assert_close(lib.backend.vecmat(*empty), np.zeros((*lead, 5)))


@pytest.mark.parametrize("size", [1, 4])
def test_solve_positive(lib, lead, size):
    root, rows = normals(*lead, size, size), normals(*lead, 2, size)
    matrix = root @ root.mT + np.eye(size)
    solved = lib.backend.solve_positive(lib.array(matrix), lib.array(rows))
    lib.assert_close(solved, rows @ np.linalg.inv(matrix))


@pytest.mark.parametrize("k", [1, 4, 9])
def test_largest_come_largest_first(lib, lead, k):
    values = normals(*lead, 9)
    values[..., 2] = -np.inf
    indices = lib.backend.largest(lib.array(values), k)
    assert lib.xp.isdtype(indices.dtype, "integral")
    np.testing.assert_array_equal(lib.host(indices), np.argsort(-values)[..., :k])


def test_scatter_changes_a_copy(lib, lead):
    before, values = normals(*lead, 6), normals(*lead, 2)
    values[..., 0] = -np.inf
    indices, after = np.argsort(before)[..., :2], before.copy()
    np.put_along_axis(after, indices, values, axis=-1)
    array = lib.array(before)
    result = lib.backend.scatter(array, lib.integers(indices), lib.array(values))
    lib.assert_close(result, after)
    lib.assert_close(array, before)


@pytest.mark.parametrize("contiguous", [True, False])
def test_put_row_sets_each_members_own_row(lib, lead, contiguous):
    before, row = normals(*lead, 4, 5), normals(*lead, 5)
    index, after = np.argmax(before[..., 0], axis=-1), before.copy()
    np.put_along_axis(after, index[..., None, None], row[..., None, :], axis=-2)
    matrix = lib.backend.copy(lib.array(before if contiguous else before.mT.copy()))
    result = lib.backend.put_row(
        matrix if contiguous else matrix.mT, lib.integers(index), lib.array(row)
    )
    lib.assert_close(result, after)
