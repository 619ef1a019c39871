"""A leaf marked `fixed` reaches the density, and is no parameter."""

import numpy as np
import pytest

import anygauss as ag
from anygauss.constraints import fixed, positive
from tests.support import assert_close, host


def log_density(p):
    return -((p["mu"] - p["centre"][p["index"]]) ** 2).sum() / 2 / p["sd"] ** 2


@pytest.fixture(params=["in init", "in constraints"])
def marked(request, library):
    """Give a target and its start. The posterior of `mu` is N((7, 5), 3²)."""
    values = {"centre": [5.0, 7.0], "index": library.array([1, 0], "int64"), "sd": 3.0}
    marks = {name: fixed(value) for name, value in values.items()}
    free = {"mu": library.array([0, 0])}
    if request.param == "in init":
        return ag.Target(log_density), free | marks
    return ag.Target(log_density, constraints=marks), free | values | {"sd": 1.0}


def test_the_mode_holds_it_and_the_unconstrained_position_does_not(marked):
    mode = ag.map_estimate(*marked)
    assert_close(mode.position["mu"], np.array([7, 5]), 1e-5)
    assert_close(mode.position["sd"], 3.0)
    assert host(mode.position["index"]).tolist() == [1, 0]
    assert [k for k, leaf in mode.unconstrained.items() if leaf is not None] == ["mu"]


def test_draws_repeat_it(eager):
    init = {"mu": eager.array([0, 0]), "centre": fixed([5.0, 7.0])}
    result = ag.fit(log_density, init | {"index": fixed(1), "sd": fixed(3.0)}, rng=0)
    assert result.gaussian.dim == 2
    assert result.gaussian.mean["sd"] is None
    assert_close(result.gaussian.variance["mu"], np.full(2, 9), 0, 0.1)
    assert_close(result.draws["centre"], np.tile([5, 7], (1000, 1)))
    assert_close(result.draws["index"], np.full(1000, 1))


def test_constrain_and_unconstrain_pass_over_it():
    target = ag.Target(print, constraints={"a": fixed(2.0), "b": positive})
    theta = target.unconstrain({"a": 2.0, "b": 1.0})
    assert_close(theta, {"a": None, "b": 0.0})
    assert_close(target.constrain(theta), {"a": 2.0, "b": 1.0})


@pytest.mark.parametrize("slope", [None, 123.0])
def test_a_users_gradient_for_it_is_ignored(eager, slope):
    def value_and_grad(p):
        return -((p["b"] - p["a"]) ** 2) / 2, {"a": slope, "b": p["a"] - p["b"]}

    target = ag.Target(
        lambda p: value_and_grad(p)[0],
        value_and_grad=value_and_grad,
        constraints={"a": fixed(2.0), "b": positive},
    )
    mode = ag.map_estimate(target, {"a": 0.0, "b": eager.array(1)})
    assert_close(mode.position, {"a": 2.0, "b": 2.0}, 1e-6)


def test_a_batched_density_sees_it_with_the_leading_axis(eager):
    def batched(p):
        assert p["a"].shape == p["b"].shape
        return -((p["b"] - p["a"]) ** 2).sum(-1)

    init = {"a": fixed([1.0, 2.0]), "b": eager.array([0, 0])}
    mode = ag.map_estimate(ag.Target(batched, batched=True), init)
    assert_close(mode.position["b"], np.array([1, 2]), 1e-6)


def test_it_may_be_a_size_or_a_name(library):
    def sized(p):
        assert p["family"] == "normal"
        return -((p["x"] - library.xp.arange(p["size"])) ** 2).sum()

    init = {"x": library.array([0, 0, 0]), "size": fixed(3), "family": fixed("normal")}
    position = ag.map_estimate(sized, init).position
    assert_close(position["x"], np.arange(3), 1e-6)
    assert (position["size"], position["family"]) == (3, "normal")
