"""Loops, branches and blocks, run under `call` as the algorithms run them."""

import numpy as np
import pytest

pytestmark = pytest.mark.compiled_float32


def double_until_ten(lib, x):
    return lib.backend.loop(
        lambda state: lib.xp.any(state["x"] < 10),
        lambda state: {"x": 2 * state["x"], "steps": state["steps"] + 1},
        {"x": x, "steps": lib.array(0)},
    )


@pytest.mark.parametrize(
    ("start", "end", "steps"), [([1, 3], [16, 48], 4), ([10, 11], [10, 11], 0)]
)
def test_loop_steps_while_the_condition_holds(lib, start, end, steps):
    state = lib.backend.call(double_until_ten, lib, lib.array(start))
    lib.assert_close(state, {"x": end, "steps": steps})


def running_totals(lib, rows):
    def step(total, index):
        total += rows[index, ...]  # In place, where the library allows it.
        return total, (total, total[0] > 2, None)

    return lib.backend.scan(step, lib.xp.zeros_like(rows[0, ...]), rows.shape[0])


@pytest.mark.parametrize("steps", [1, 4])
def test_scan_stacks_what_each_step_gave_at_the_time(lib, steps):
    rows = np.arange(2.0 * steps).reshape(steps, 2)
    last, (totals, flags, nothing) = lib.backend.call(
        running_totals, lib, lib.array(rows)
    )
    expected = np.cumsum(rows, axis=0)
    lib.assert_close(last, expected[-1])
    lib.assert_close(totals, expected)
    np.testing.assert_array_equal(lib.host(flags), expected[:, 0] > 2, strict=True)
    assert nothing is None


def test_scan_may_have_no_output(lib):
    state, output = lib.backend.scan(lambda x, _: (2 * x, None), lib.array(1), 3)
    lib.assert_close(state, 8)
    assert output is None


def square_if_positive(lib, x):
    return lib.backend.when(x > 0, lambda: {"x": x * x}, {"x": x})


@pytest.mark.parametrize(("x", "expected"), [(3, 9), (-3, -3)])
def test_when_computes_only_if_needed(lib, x, expected):
    result = lib.backend.call(square_if_positive, lib, lib.array(x))
    lib.assert_close(result, {"x": expected})


@pytest.mark.parametrize("size", [1, 3, 7, 10])
def test_map_blocks_joins_blocks_of_at_most_the_size(lib, size):
    rows, sizes = np.arange(14.0).reshape(7, 2), []

    def one_block(block):
        sizes.append(block.shape[0])
        return lib.xp.sum(block, axis=-1), 2 * block

    totals, doubled = lib.backend.map_blocks(one_block, lib.array(rows), size)
    lib.assert_close(totals, rows.sum(axis=-1))
    lib.assert_close(doubled, 2 * rows)
    assert max(sizes) <= size
