"""The stand-in is as strict as CuPy, counts rightly, and leaves no trace."""

import enum
import sys
from importlib import import_module

import numpy as np
import pytest

from conformance.support import cupy_stand_in
from conformance.support.cupy_stand_in import Costs, counting


@pytest.fixture
def cupy():
    with cupy_stand_in.installed():
        yield import_module("cupy")


def test_it_can_be_imported_only_while_installed():
    before = sys.modules.get("cupy")
    with cupy_stand_in.installed():
        assert import_module("cupy") is not before
    assert sys.modules.get("cupy") is before


@pytest.mark.parametrize(
    "operand",
    [np.ones(2), [1.0, 1.0], enum.IntEnum("Level", "LOW").LOW],
    ids=["host array", "list", "int subclass"],
)
def test_an_operand_is_a_device_array_or_a_plain_scalar(cupy, operand):
    with pytest.raises(TypeError, match="Unsupported type"):
        cupy.ones(2) + operand
    with pytest.raises(TypeError, match="Unsupported type"):
        operand * cupy.ones(2)


def test_nothing_reaches_the_host_implicitly(cupy):
    with pytest.raises(TypeError, match="Implicit conversion"):
        np.asarray(cupy.ones(2))
    with pytest.raises(TypeError, match="indices"):
        [1, 2][cupy.argmax(cupy.ones(2))]


def test_arrays_and_generators_work_only_on_their_device(cupy):
    with cupy.cuda.Device(1):
        array, generator = cupy.ones(2), cupy.random.default_rng(0)
    assert array[:1].device.id == 1
    with pytest.raises(ValueError, match="current device"):
        array + 1
    with pytest.raises(RuntimeError, match="different device"):
        generator.random(2)


def test_a_failed_factorisation_raises_only_on_request(cupy):
    matrices = cupy.asarray([[[4.0]], [[-1.0]]])
    np.testing.assert_equal(cupy.linalg.cholesky(matrices).get(), [[[2]], [[np.nan]]])
    raising = import_module("cupyx").errstate(linalg="raise")
    with raising, pytest.raises(np.linalg.LinAlgError):
        cupy.linalg.cholesky(matrices)


def test_costs_are_counted(cupy):
    with counting() as costs:
        float((cupy.asarray([1.0, 2.0])[::-1] * 2).sum())
    assert costs == Costs(launches=2, reads=1, uploads=1)
    with counting() as costs:
        cupy.random.Generator(cupy.random.Philox4x3210(0, size=256))
    assert (costs.generators, costs.generator_states) == (1, 256)


def test_a_memory_hook_hears_of_new_arrays_but_not_of_views(cupy):
    sizes = []

    class Hook(cupy.cuda.MemoryHook):
        def malloc_preprocess(self, **kwargs):
            sizes.append(kwargs["mem_size"])

    with Hook():
        array = cupy.zeros(100).reshape(10, 10).T
    array + 1
    assert sizes == [1024]
