"""Identity, and making and moving arrays."""

import pickle
import warnings

import numpy as np
import pytest

from anygauss.backend import Backend, get_backend

pytestmark = pytest.mark.compiled_float32

MATRIX = np.arange(6.0).reshape(3, 2)


def test_is_found_by_its_name(lib):
    assert isinstance(lib.backend, Backend)
    assert get_backend(lib.backend.name) == lib.backend


def test_instances_of_one_class_are_equal(lib):
    for other in (type(lib.backend)(), pickle.loads(pickle.dumps(lib.backend))):
        assert other == lib.backend
        assert hash(other) == hash(lib.backend)


def test_namespace_has_linear_algebra(lib):
    matrix = np.array([[2.0, 1.0], [1.0, 2.0]])
    linalg, array = lib.xp.linalg, lib.array(matrix)
    lib.assert_close(linalg.eigh(array)[0], [1, 3])
    lib.assert_close(linalg.cholesky(array), np.linalg.cholesky(matrix))
    lib.assert_close(linalg.slogdet(array)[1], np.log(3))
    lib.assert_close(linalg.solve(array, array), np.eye(2))
    q, r = linalg.qr(array)
    lib.assert_close(q @ r, matrix)


def test_errors_are_tuples_of_exception_types(lib):
    for errors in (lib.backend.support_errors, lib.backend.vectorize_errors):
        assert isinstance(errors, tuple)
        assert all(issubclass(error, Exception) for error in errors)


def test_owns_its_arrays_and_what_they_reduce_to(lib):
    array = lib.array(MATRIX)
    for value in (array, array[0, 0], lib.xp.sum(array), array > 0, lib.integers([1])):
        assert lib.backend.owns(value)


def test_owns_nothing_else(lib):
    for value in (1.0, 1, [1.0], None, "x"):
        assert not lib.backend.owns(value)
    assert lib.backend.owns(MATRIX) == (lib.name == "numpy")


def test_device_is_hashable_and_follows_arithmetic(lib):
    assert {lib.backend.device_of(lib.array(MATRIX) + 1)} == {lib.device}


def test_is_host_is_a_bool_and_false_on_a_gpu(lib):
    on_host = lib.backend.is_host(lib.device)
    assert isinstance(on_host, bool)
    assert not (on_host and lib.name in ("cupy", "torch-cuda"))


def test_ordinary_arrays_are_concrete(lib):
    assert lib.backend.is_concrete(lib.array(MATRIX))


def test_default_dtype_is_a_float_that_the_device_has(lib):
    dtype = lib.backend.default_dtype(lib.device)
    assert lib.xp.isdtype(dtype, "real floating")
    assert lib.backend.array(0.5, dtype, lib.device).dtype == dtype


@pytest.mark.parametrize(
    "values",
    [1.5, 2, [[1.0, 2]], MATRIX, MATRIX[::-1], MATRIX.T, np.empty((0, 2))],
    ids=["float", "int", "list", "array", "reversed", "transposed", "empty"],
)
def test_array_converts_host_values(lib, values):
    lib.assert_close(lib.backend.array(values, lib.dtype, lib.device), values)


def test_array_casts_its_own_arrays(lib):
    for array in (lib.array([1, 2]), lib.integers([1, 2])):
        lib.assert_close(lib.backend.array(array, lib.dtype, lib.device), [1, 2])


@pytest.mark.parametrize(("values", "kind"), [([3], "integral"), ([True], "bool")])
def test_array_keeps_the_kind_without_a_dtype(lib, values, kind):
    array = lib.backend.array(np.array(values), None, lib.device)
    assert lib.xp.isdtype(array.dtype, kind)
    assert lib.host(array).tolist() == values


@pytest.mark.parametrize("shape", [(), (2, 3), (0, 2)])
def test_full(lib, shape):
    floats = lib.backend.full(shape, -np.inf, lib.dtype, lib.device)
    lib.assert_close(floats, np.full(shape, -np.inf))
    flags = lib.backend.full(shape, True, lib.xp.bool, lib.device)
    np.testing.assert_array_equal(lib.host(flags), np.full(shape, True), strict=True)


def test_writing_into_a_copy_leaves_the_original(lib):
    original = lib.array(MATRIX)
    copy = lib.backend.copy(original)
    copy += 1
    lib.assert_close(copy, MATRIX + 1)
    lib.assert_close(original, MATRIX)


@pytest.mark.parametrize("values", [MATRIX, MATRIX[0]], ids=["matrix", "vector"])
def test_stack_undoes_rows(lib, values):
    rows = lib.backend.rows(lib.array(values))
    for row, expected in zip(rows, values, strict=True):
        lib.assert_close(row, expected)
    lib.assert_close(lib.backend.stack(rows), values)


def test_detach_keeps_the_values(lib):
    lib.assert_close(lib.backend.detach(lib.array(MATRIX)), MATRIX)


def test_to_numpy_keeps_shape_and_precision(lib):
    array, expected = lib.array(MATRIX), MATRIX.astype(lib.precision)
    for view, values in ((array.mT, expected.T), (array[1, 1], expected[1, 1])):
        host = lib.backend.to_numpy(view)
        assert isinstance(host, np.ndarray)
        np.testing.assert_array_equal(host, values, strict=True)


def test_scope_lets_overflow_and_nan_pass_quietly(lib):
    before = np.geterr()
    with warnings.catch_warnings(action="error"), lib.backend.scope(lib.device):
        overflowed, undefined = lib.xp.exp(lib.array(1e4)), lib.xp.log(lib.array(-1))
    assert lib.floats(overflowed) == np.inf
    assert np.isnan(lib.floats(undefined))
    assert np.geterr() == before
