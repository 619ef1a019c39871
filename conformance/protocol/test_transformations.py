"""Mapping, differentiating and compiling."""

import numpy as np
import pytest

pytestmark = pytest.mark.compiled_float32

ROWS = np.array([[1.0, 2.0], [-3.0, 0.5], [0.0, 4.0]])


def test_what_is_not_claimed_is_not_implemented(lib):
    backend, rows = lib.backend, lib.array(ROWS)

    def is_implemented(attempt):
        try:
            attempt()
        except NotImplementedError:
            return False
        return True

    assert backend.vectorizes is is_implemented(lambda: backend.vectorize(abs))
    assert backend.differentiates is is_implemented(
        lambda: backend.value_and_grad(lambda x: x[:, 0], rows)
    )


@pytest.mark.requires("vectorizes")
def test_vectorize_maps_over_every_argument_and_result(lib):
    def one(row, extra):
        assert tuple(row.shape) == (2,)
        return {"total": lib.xp.sum(row) * extra["factor"], "row": row}

    mapped = lib.backend.vectorize(one)(
        lib.array(ROWS), lib.tree({"factor": [1, 2, 3]})
    )
    lib.assert_close(mapped, {"total": [3, -5, 12], "row": ROWS})


@pytest.mark.requires("differentiates")
def test_value_and_grad_gives_each_rows_gradient(lib):
    with lib.backend.scope(lib.device):
        values, gradients = lib.backend.value_and_grad(
            lambda x: lib.xp.sum(lib.backend.copy(x) ** 3, axis=-1), lib.array(ROWS)
        )
    lib.assert_close(values, np.sum(ROWS**3, axis=-1))
    lib.assert_close(gradients, 3 * ROWS**2)


@pytest.mark.requires("differentiates")
def test_the_gradient_of_a_constant_is_zero(lib):
    constant = lib.array([1, 2, 3])
    values, gradients = lib.backend.value_and_grad(lambda _: constant, lib.array(ROWS))
    lib.assert_close(values, [1, 2, 3])
    lib.assert_close(gradients, np.zeros_like(ROWS))


@pytest.mark.requires("differentiates")
def test_a_nan_row_leaves_the_other_gradients(lib):
    with lib.backend.scope(lib.device):
        _, gradients = lib.backend.value_and_grad(
            lambda x: lib.xp.sqrt(x[:, 0]), lib.array([[4], [-1], [1]])
        )
    lib.assert_close(gradients[::2, :], [[0.25], [0.5]])


@pytest.mark.requires("differentiates")
def test_a_cut_graph_is_suspected(lib):
    backend, rows = lib.backend, lib.array(ROWS)

    def half_cut(x):
        return x[:, 0] + backend.detach(x)[:, 1]

    is_cut = not lib.floats(backend.value_and_grad(half_cut, rows)[1])[:, 1].all()
    assert backend.may_cut_graph(backend.stage(half_cut, rows)) in (
        (True,) if is_cut else (True, False)
    )


def scaled_power(power, data):
    return {"result": data["rows"] ** power * data["factor"]}


def test_call_follows_its_static_part_arrays_and_floats(lib):
    for power, rows, factor in [(2, ROWS, 1.0), (3, ROWS, 1.0), (3, ROWS + 1, 0.5)]:
        result = lib.backend.call(
            scaled_power, power, {"rows": lib.array(rows), "factor": factor}
        )
        lib.assert_close(result, {"result": rows**power * factor})


class Model:
    shift = 0.0

    def shifted(self, rows):
        return rows + self.shift


def apply(_, staged, rows):
    return staged(rows)


def test_staging_sees_an_object_that_was_changed_in_place(lib):
    rows, model = lib.array(ROWS), Model()
    for model.shift in (1.0, 2.0):
        staged = lib.backend.stage(model.shifted, rows)
        lib.assert_close(
            lib.backend.call(apply, None, staged, rows), ROWS + model.shift
        )


def test_allocated_sees_a_large_temporary(lib):
    rows = lib.array(np.ones((1, 500)))
    staged = lib.backend.stage(lambda x: lib.xp.sum(x.mT * x), rows)
    one_matrix = 500**2 * lib.by_precision(8, 4)
    assert one_matrix <= lib.backend.allocated(staged, rows) < 8 * one_matrix


def test_compiles_says_whether_call_hides_the_values(lib):
    seen = []

    def look(static, rows):
        seen.append(lib.backend.is_concrete(rows))
        return rows

    lib.backend.call(look, None, lib.array(ROWS))
    assert seen == [not lib.backend.compiles]


@pytest.mark.requires("compiles")
def test_new_values_of_the_same_shapes_compile_nothing(lib):
    traces = []

    def scale(static, rows, factor):
        traces.append(static)
        return rows * factor

    for factor in (2.0, 3.0):
        result = lib.backend.call(scale, None, lib.array(ROWS + factor), factor)
        lib.assert_close(result, (ROWS + factor) * factor)
    assert len(traces) == 1
