"""Past a limit, a call refuses before it allocates."""

from functools import partial

import numpy as np
import pytest

import anygauss as ag
from anygauss import _limits
from tests.support import peak_bytes

HUGE = 10**12


def bowl(x):
    return -(x**2).sum(-1) / 2


SMALL, WIDE = np.zeros(2), np.zeros(_limits.LARGEST_FACTORED + 1)
GAUSSIAN = ag.Gaussian.diagonal(SMALL, 1.0)
CALLS = {
    "fit draws": (partial(ag.fit, bowl, SMALL, draws=HUGE), "draws"),
    "fit proposals": (partial(ag.fit, bowl, SMALL, proposals=HUGE), "proposals"),
    "fit paths": (partial(ag.fit, bowl, SMALL, paths=HUGE), "paths"),
    "fit rank": (partial(ag.fit, bowl, WIDE, rank=HUGE), "rank"),
    "draws × d": (partial(ag.pathfinder, bowl, WIDE, draws=10**6), "draws"),
    "history": (partial(ag.pathfinder, bowl, SMALL, history=10**6), "history"),
    "elbo_draws": (partial(ag.pathfinder, bowl, SMALL, elbo_draws=HUGE), "elbo_draws"),
    "advi rank": (partial(ag.advi, bowl, WIDE, rank=HUGE), "rank"),
    "gradient_draws": (
        partial(ag.advi, bowl, SMALL, gradient_draws=HUGE),
        "gradient_draws",
    ),
    "laplace": (partial(ag.laplace, bowl, WIDE), "laplace"),
    "fit_many": (
        partial(ag.fit_many, bowl, SMALL, np.broadcast_to(0.0, (10**7, 1))),
        "draws",
    ),
    "importance": (partial(ag.importance, bowl, GAUSSIAN, HUGE), "n "),
    "sample": (partial(GAUSSIAN.sample, HUGE), "n "),
    "resample": (partial(ag.Weighted(SMALL, SMALL).resample, HUGE), "n "),
    "covariance": (
        ag.Gaussian.diagonal(np.zeros(_limits.LARGEST_MATRIX + 1), 1.0).covariance,
        "covariance",
    ),
}


@pytest.mark.parametrize(("call", "name"), CALLS.values(), ids=CALLS)
def test_it_refuses_before_it_allocates(call, name):
    def refused():
        with pytest.raises(ValueError, match=f"{name}.*limit"):
            call()

    assert peak_bytes(refused) < 10**7


@pytest.mark.parametrize("name", ["sample", "inits"])
def test_a_result_refuses_too_many_new_draws(posterior, name):
    with pytest.raises(ValueError, match="limit"):
        getattr(posterior, name)(HUGE)


def test_a_generous_max_iterations_allocates_nothing(target):
    result = ag.pathfinder(target, np.zeros(3), max_iterations=HUGE, draws=0, rng=0)
    assert np.isfinite(result.elbo)


def nested(depth):
    position = 1.0
    for _ in range(depth):
        position = {"inner": position}
    return position


def innermost(position):
    while isinstance(position, dict):
        position = position["inner"]
    return position


def test_deep_nesting_works():
    mode = ag.map_estimate(lambda p: -(innermost(p) ** 2), nested(100))
    assert abs(innermost(mode.position)) < 1e-6


def test_endless_nesting_is_refused():
    circular = {"mu": 0.0}
    circular["self"] = circular
    for init in circular, nested(10_000):
        with pytest.raises(ValueError, match="nest"):
            ag.map_estimate(bowl, init)
