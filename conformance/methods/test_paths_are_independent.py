"""Except in `fit`, a path depends on the seed, its index and its start alone."""

import numpy as np
import pytest

import anygauss as ag
from conformance.support.densities import CORRELATED, quartic_bowl
from conformance.support.methods import run

STARTS = np.array([[1, -1, 2, 0], [-2, 0.5, 0, 1], [0, 3, 1, -1]])
OTHERS = np.array([STARTS[0], [30, -30, 20, 10]])
"""Fewer starts, of which the second takes far longer."""


@pytest.fixture
def target(lib):
    return lib.target(quartic_bowl, CORRELATED.mean, CORRELATED.precision)


def first_path(result):
    gaussian, elbo = result.paths.gaussian[0], result.paths.elbo[0]
    return {"mean": gaussian.mean, "covariance": gaussian.covariance(), "elbo": elbo}


# Only double precision keeps a batch's own rounding from tipping some later choice.
pytestmark = pytest.mark.float64


def test_of_the_other_starts_in_map_estimate(lib, target):
    first, other = (
        ag.map_estimate(target, starts=lib.array(s)) for s in (STARTS, OTHERS)
    )
    lib.assert_close(other.position[0, :], first.position[0, :], 1e-7)
    assert lib.host(other.iterations)[0] == lib.host(first.iterations)[0]


@pytest.mark.parametrize(
    ("method", "options"),
    [("laplace", {}), ("pathfinder", {}), ("advi", {"rank": 1, "steps": 150})],
    ids=["laplace", "pathfinder", "advi"],
)
def test_of_the_other_starts(lib, target, method, options):
    first, other = (
        run(method, target, starts=lib.array(starts), draws=0, **options)
        for starts in (STARTS, OTHERS)
    )
    lib.assert_close(first_path(other), first_path(first), 1e-6)
    assert first.draws is first.weighted is first.reliable is None


def test_of_how_many_are_jittered(lib, target):
    init = lib.array(STARTS[0])
    few, many = (
        run("pathfinder", target, init, paths=n, draws=0).paths for n in (2, 5)
    )
    lib.assert_close(many.gaussian[1].mean, few.gaussian[1].mean, 1e-6)
    lib.assert_close(many.elbo[:2], few.elbo, 1e-6)


def test_chains_from_one_start_draw_their_own_numbers(lib, target):
    starts = lib.array([STARTS[0]] * 3)
    result = run("advi", target, starts=starts, draws=0, rank=1, steps=150)
    assert len(np.unique(lib.floats(result.paths.gaussian.mean), axis=0)) == 3
