"""A likelihood with no gradient, as users of emcee and dynesty write it."""

import warnings

import numpy as np
import pytest
import torch
from scipy import special, stats

import anygauss as ag
from anygauss import constraints
from tests.posteriors import LEVELS, assert_right


@pytest.mark.parametrize(("draws", "most"), [(1000, 12_000), (100, 7000)])
def test_an_easy_problem_is_cheap(draws, most):
    random = np.random.default_rng(0)
    design = random.normal(size=(200, 9))
    y = design @ random.normal(size=9) + 0.5 * random.normal(size=200)

    def log_density(p):
        return -np.sum((y - design @ p[:9]) ** 2) * np.exp(-2 * p[9]) / 2 - 200 * p[9]

    assert (
        ag.fit(log_density, np.zeros(10), draws=draws, rng=0).evaluations.rows <= most
    )


def test_one_flat_vector_with_mixed_bounds(library):
    marks = constraints.interval([-np.inf, 0, -np.inf, 0], [np.inf, np.inf, 0, 1])
    target = ag.Target(lambda x: -(x * x).sum(-1) / 2, batched=True, constraints=marks)
    post = ag.fit(target, library.array([0, 1, -1, 0.5]), rng=0)
    ends = (-np.inf, np.inf), (0, np.inf), (-np.inf, 0), (0, 1)
    assert_right(
        np.asarray(post.draws),
        np.column_stack([stats.truncnorm(*e).ppf(LEVELS) for e in ends]),
    )
    mass = np.prod([np.diff(stats.norm.cdf(e)) for e in ends]) * (2 * np.pi) ** 2
    assert float(post.log_evidence) == pytest.approx(np.log(mass), abs=0.06)


@pytest.mark.parametrize("concentration", [0, 1, 50])
@pytest.mark.parametrize("centre", [0.01, 3.0])
def test_an_angle_is_one_mode_of_one_turn(concentration, centre):
    turn = constraints.periodic(0, 2 * np.pi)
    target = ag.Target(
        lambda a: concentration * np.cos(a - centre), batched=True, constraints=turn
    )
    post = ag.fit(target, 5.0, rng=0)
    assert 0 <= post.draws.min() <= post.draws.max() <= 2 * np.pi
    offsets = (post.draws - centre + np.pi) % (2 * np.pi) - np.pi
    assert_right(offsets, stats.vonmises(max(concentration, 1e-9)).ppf(LEVELS))
    assert post.log_evidence == pytest.approx(
        np.log(2 * np.pi * special.i0(concentration)), abs=0.05
    )


@pytest.mark.parametrize("method", [ag.laplace, ag.pathfinder])
def test_the_other_methods_take_an_angle_on_the_seam(library, method):
    target = ag.Target(
        lambda a: 50 * library.xp.cos(a), constraints=constraints.periodic(0, 2 * np.pi)
    )
    post = method(target, library.array(2), rng=0)
    assert float(post.log_evidence) == pytest.approx(
        np.log(2 * np.pi * special.i0(50)), abs=0.02
    )
    assert float((post.draws > np.pi).sum()) == pytest.approx(500, abs=70)
    assert np.cos(
        float(ag.map_estimate(target, library.array(2)).position)
    ) == pytest.approx(1)


def test_a_solvers_warnings_far_from_the_posterior_are_not_shown():
    def log_density(x):
        if abs(x - 1) > 1.5:
            warnings.warn("excess work done", RuntimeWarning, stacklevel=1)
        return -50 * (x - 1) ** 2

    with warnings.catch_warnings(record=True, action="always") as shown:
        ag.fit(log_density, 1.2, draws=100, rng=0)
        assert len(shown) < 5
        shown.clear()
        log_density(9)
    assert len(shown) == 1


HABITS = {
    "blobs": (lambda: ag.fit(lambda x: (-x @ x, x[0]), np.ones(2)), "postprocess="),
    "a list of bounds": (
        lambda: ag.fit(
            ag.Target(
                lambda x: -x @ x, constraints=[constraints.real, constraints.positive]
            ),
            np.ones(2),
        ),
        r"interval\(\[",
    ),
    "a module": (
        lambda: ag.fit(lambda m: -m.weight.sum(), torch.nn.Linear(2, 1)),
        "from_torch",
    ),
    "a minibatch": (
        lambda: ag.advi(
            lambda b: -(b - torch.randn(64, 2)).square().sum(), torch.zeros(2)
        ),
        "args=",
    ),
}


@pytest.mark.parametrize(("call", "line"), HABITS.values(), ids=HABITS)
def test_a_habit_from_elsewhere_gets_the_line_to_write(call, line):
    with pytest.raises((TypeError, ValueError), match=line):
        call()
