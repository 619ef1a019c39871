"""What each method asks of a GPU, counted on the CuPy stand-in.

A launch costs about 10 µs whatever its size, and a read makes the host wait for all
the kernels before it. The bounds are there to catch a change that multiplies either.
"""

from dataclasses import asdict

import numpy as np
import pytest

import anygauss as ag
from conformance.support.cupy_stand_in import Costs, counting
from conformance.support.densities import (
    CORRELATED,
    quartic_bowl,
    quartic_bowl_with_gradient,
)
from conformance.support.libraries import STAND_IN
from conformance.support.methods import ALL, may_be_unreliable, run

pytestmark = [pytest.mark.only(STAND_IN), pytest.mark.float64, may_be_unreliable]

# By default a fit this small runs on the host: it draws its random numbers there, and
# each call of the density costs an upload and a read or two.
BY_DEFAULT = {
    "map_estimate": Costs(launches=1_000, reads=100, uploads=60),
    "laplace": Costs(launches=2_000, reads=200, uploads=120),
    "pathfinder": Costs(launches=2_000, reads=200, uploads=120),
    "advi": Costs(launches=6_000, reads=700, uploads=400),
    "fit": Costs(launches=3_000, reads=300, uploads=200),
}
_SMALL_GENERATORS = {"generators": 50, "generator_states": 500_000}
ON_THE_DEVICE = {
    "map_estimate": Costs(launches=5_000, reads=20, uploads=20),
    "laplace": Costs(launches=8_000, reads=50, uploads=40, **_SMALL_GENERATORS),
    "pathfinder": Costs(launches=8_000, reads=50, uploads=60, **_SMALL_GENERATORS),
    "advi": Costs(launches=27_000, reads=50, uploads=60, **_SMALL_GENERATORS),
    "fit": Costs(launches=12_000, reads=100, uploads=80, **_SMALL_GENERATORS),
}


def bowl(lib, kernels):
    return lib.target(
        quartic_bowl,
        CORRELATED.mean,
        CORRELATED.precision,
        value_and_grad=quartic_bowl_with_gradient,
        kernels=kernels,
    )


def assert_within(costs, bounds):
    assert costs.launches > 0
    over = [
        kind for kind, most in asdict(bounds).items() if getattr(costs, kind) > most
    ]
    assert not over, f"{costs} exceeds {bounds}"


@pytest.mark.parametrize(
    ("kernels", "bounds"),
    [(None, BY_DEFAULT), ("device", ON_THE_DEVICE)],
    ids=["default", "device"],
)
@pytest.mark.parametrize("method", ALL)
def test_a_methods_costs(lib, method, kernels, bounds):
    target, init = bowl(lib, kernels), lib.array(np.zeros(4))
    with counting() as costs:
        run(method, target, init)
    assert_within(costs, bounds[method])


@pytest.mark.parametrize(("rank", "launches"), [(0, 9), (2, 11)])
def test_an_advi_step_on_the_device_launches_little_and_never_waits(
    lib, rank, launches
):
    target, init = bowl(lib, "device"), lib.array(np.zeros(4))

    def costs_of(steps):
        with counting() as costs:
            ag.advi(target, init, rank=rank, steps=steps, draws=0, rng=0)
        return costs

    short, long = costs_of(500), costs_of(2500)
    assert 0 < long.launches - short.launches <= 2000 * launches
    # The climbs that follow may differ by a few. There are 40 more blocks of steps.
    assert long.reads - short.reads <= 10
    assert long.uploads - short.uploads <= 10


def test_a_summary_reads_the_draws_in_a_few_copies(lib):
    result = run("laplace", bowl(lib, None), lib.array(np.zeros(4)))
    with counting() as costs:
        result.summary()
    assert costs.reads <= 16
    assert costs.uploads == 0
