"""Off the host, loops read or upload once per block of steps, not once per step.

Each read makes the CPU wait for a GPU, and on Torch so does each upload. Here a backend
claims not to be on the host, and counts both.
"""

from collections import Counter
from functools import cache

import numpy as np
import pytest

from conformance.support.densities import ladder, ladder_with_gradient
from conformance.support.methods import may_be_unreliable, may_not_converge, run

pytestmark = [
    pytest.mark.only("torch", "torch-cuda", "strict"),
    pytest.mark.float64,
    may_be_unreliable,
    may_not_converge,
]

READS = ("__bool__", "__int__", "__float__", "__index__", "item", "tolist")
LEAST_STEPS_PER_WAIT = 4


@cache
def off_host(backend):
    return type("OffHost", (type(backend),), {"is_host": lambda self, device: False})()


@pytest.fixture
def count(lib, monkeypatch):
    """A function that runs a method, and counts its reads, uploads and steps."""
    backend, tally = off_host(lib.backend), Counter()

    def counted(function, event):
        def wrapper(*args, **kwargs):
            tally[event] += 1
            return function(*args, **kwargs)

        return wrapper

    kind = type(lib.array(0))
    for owner, name in [(type(backend), "to_numpy"), *((kind, name) for name in READS)]:
        if hasattr(owner, name):
            monkeypatch.setattr(owner, name, counted(getattr(owner, name), "reads"))

    convert = type(backend).array

    def array(self, values, dtype, device):
        tally["uploads"] += not self.owns(values)
        return convert(self, values, dtype, device)

    monkeypatch.setattr(type(backend), "array", array)

    def count(method, roots, **options):
        gradient = counted(ladder_with_gradient, "steps")
        target = lib.target(ladder, roots, value_and_grad=gradient, backend=backend)
        tally.clear()
        run(method, target, lib.array(1 / roots), **options)
        return tally.copy()

    return count


def assert_steps_outnumber_waits(short, long):
    """Compare two runs, so that the waits before and after the loops cancel."""
    assert short["reads"] > 0
    steps, reads = (long[event] - short[event] for event in ("steps", "reads"))
    assert steps >= 40
    assert steps >= LEAST_STEPS_PER_WAIT * reads
    assert short["uploads"] > 0
    assert steps >= LEAST_STEPS_PER_WAIT * (long["uploads"] - short["uploads"])


ROOTS = np.geomspace(1, 1000, 100)


@pytest.mark.parametrize("method", ["map_estimate", "pathfinder"])
def test_an_optimisers_loop(count, method):
    assert_steps_outnumber_waits(
        *(count(method, ROOTS, max_iterations=n) for n in (8, 100))
    )


@pytest.mark.parametrize("rank", [0, 2])
def test_advis_loop(count, rank):
    roots = np.array([1.0, 2, 3])
    assert_steps_outnumber_waits(
        *(count("advi", roots, rank=rank, steps=n) for n in (100, 300))
    )


def test_fits_loops(count):
    assert_steps_outnumber_waits(count("fit", np.ones(100)), count("fit", ROOTS))
