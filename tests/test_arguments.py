"""A bad argument gives an error that names it, and the leaf where there is one."""

import math
from functools import partial

import numpy as np
import pytest

import anygauss as ag
from anygauss import constraints
from tests.support import assert_names, each_approximation, each_method

INIT = {"mu": 0.0, "effects": {"scale": [1.0, 1.0]}}


def never_called(*_):
    pytest.fail("arguments are checked before the density is called")


COUNT = [0, -1, 2.5, "3", None, True, math.nan, math.inf]
COUNT_OR_ZERO = [-1, 2.5, "3", True]
SIZE = [-1.0, math.nan, math.inf, "small"]
OPTIMISER = {"history": COUNT, "max_iterations": COUNT, "tolerance": SIZE}
SAMPLING = {
    "draws": [*COUNT_OR_ZERO, None],
    "proposals": [0, *COUNT_OR_ZERO],
    "rng": [-1, 1.5, "0", True, np.random.RandomState(0)],
    "progress": ["yes", 2],
}
OPTIONS = {
    ag.fit: {"paths": COUNT, "jitter": SIZE, "rank": COUNT_OR_ZERO, **SAMPLING},
    ag.pathfinder: {
        "paths": COUNT,
        "jitter": SIZE,
        "elbo_draws": COUNT,
        "rel_obj_tolerance": SIZE,
        **OPTIMISER,
        **SAMPLING,
    },
    ag.advi: {
        "rank": COUNT_OR_ZERO,
        "steps": COUNT,
        "gradient_draws": COUNT,
        **SAMPLING,
    },
    ag.laplace: {"h": [0, *SIZE], **OPTIMISER, **SAMPLING},
    ag.map_estimate: {"jacobian": ["yes", None], **OPTIMISER},
    ag.Target: {
        "batched": ["yes", None, 2],
        "value_and_grad": [True, np.zeros(2)],
        "postprocess": ["exp"],
        "noise": SIZE,
        "batch_size": [0, *COUNT_OR_ZERO],
        "executor": [4, "dask"],
        "backend": ["tensorflow", np],
        "args": [[1.0, 2.0]],
    },
}


@pytest.mark.parametrize(
    ("function", "name"),
    [(function, name) for function, options in OPTIONS.items() for name in options],
)
def test_a_bad_option_is_named(function, name):
    inputs = [never_called] if function is ag.Target else [never_called, INIT]
    for value in OPTIONS[function][name]:
        with pytest.raises((TypeError, ValueError), match=rf"^{name} "):
            function(*inputs, **{name: value})


def test_counts_may_be_numpy_integers_or_whole_floats(target):
    result = ag.fit(target, np.zeros(3), paths=np.int64(2), draws=1e2, rng=np.int32(1))
    assert result.draws.shape == (100, 3)


@each_method
def test_the_target_must_be_callable(method):
    with pytest.raises(TypeError, match="target"):
        method(INIT, never_called)


def test_the_log_density_must_be_callable():
    with pytest.raises(TypeError, match="log_density"):
        ag.Target(-1.5)


@each_method
@pytest.mark.parametrize("given", [{}, {"init": 0.0, "starts": [0.0]}], ids=repr)
def test_exactly_one_of_init_and_starts(method, given):
    with pytest.raises(TypeError) as error:
        method(never_called, **given)
    assert_names(error, "init", "starts")


@each_method
@pytest.mark.parametrize("leaf", [0.0, np.zeros(3), np.zeros((0, 2))], ids=repr)
def test_starts_share_a_leading_axis(method, leaf):
    with pytest.raises(ValueError) as error:
        method(never_called, starts={"a": np.zeros(2), "b": leaf})
    assert_names(error, "starts['b']")


def test_a_start_outside_its_constraint_names_the_path():
    target = ag.Target(never_called, constraints=constraints.positive)
    with pytest.raises(ValueError) as error:
        ag.pathfinder(target, starts={"sigma": [1.0, 1.0, -1.0]})
    assert_names(error, "starts['sigma']", "path 2")


@each_approximation
def test_only_fit_goes_on_from_an_approximation(method, posterior):
    if method.func is ag.fit:
        with pytest.raises(ValueError, match="another target"):
            method(lambda p: -(p["beta"] ** 2).sum() - p["sigma"] ** 2, posterior)
        return
    with pytest.raises(TypeError, match="init"):
        method(never_called, posterior)


def test_only_advi_starts_from_a_gaussian():
    with pytest.raises(TypeError) as error:
        ag.fit(never_called, ag.Gaussian.diagonal(INIT, 1.0))
    assert_names(error, "init", "advi")


BAD_CONSTRAINTS = {
    "unknown key": ({"sigma": constraints.positive}, "constraints['sigma']"),
    "unknown inner key": (
        {"effects": {"sd": constraints.positive}},
        "constraints['effects']['sd']",
    ),
    "below a leaf": ({"mu": {"x": constraints.real}}, "constraints['mu']['x']"),
    "a name": ({"mu": "positive"}, "constraints['mu']"),
    "a pair of bounds": ({"mu": (0, 1)}, "constraints['mu']"),
    "not called": ({"mu": constraints.interval}, "constraints['mu']"),
    "all fixed": (constraints.fixed(1.0), "init"),
}


@pytest.mark.parametrize(("bad", "leaf"), BAD_CONSTRAINTS.values(), ids=BAD_CONSTRAINTS)
def test_a_bad_constraint_is_named(bad, leaf):
    with pytest.raises((TypeError, ValueError)) as error:
        ag.fit(ag.Target(never_called, constraints=bad), INIT)
    assert_names(error, leaf)


def test_unconstrain_names_the_leaf():
    target = ag.Target(never_called, constraints={"effects": constraints.simplex})
    with pytest.raises(ValueError) as error:
        target.unconstrain(INIT)
    assert_names(error, "position['effects']['scale']")


GAUSSIAN = ag.Gaussian.diagonal(INIT, 1.0)
WEIGHTED = ag.Weighted(np.arange(3.0), [0.0, 0.0, -math.inf])
CALLS = [
    (partial(constraints.interval, 1, 0), "low < high"),
    (partial(constraints.interval, [0, 1], 1), "low < high"),
    (partial(constraints.interval, math.nan, 1), "low"),
    (partial(constraints.interval, 0, None), "high"),
    (partial(constraints.interval, [0, 0], [1, 1, 1]), "high"),
    (partial(constraints.greater_than, math.inf), "low"),
    (partial(constraints.less_than, "one"), "high"),
    (partial(ag.importance, never_called, GAUSSIAN, 0), "^n "),
    (partial(ag.importance, never_called, INIT, 10), "gaussian"),
    (partial(ag.importance, lambda p: p["effects"]["scale"], GAUSSIAN, 9), "scalar"),
    (partial(ag.psis, []), "log_weights"),
    (partial(ag.psis, 0.0), "log_weights"),
    (partial(ag.psis, [0.0, math.nan]), "log_weights"),
    (partial(ag.psis, [0.0, math.inf]), "log_weights"),
    (partial(ag.psis, [[0.0], [-math.inf]]), "log_weights"),
    (partial(ag.psis, [0.0], r_eff=0), "r_eff"),
    (partial(ag.Weighted, {"a": np.zeros(2)}, np.zeros(3)), r"draws\['a'\]"),
    (partial(ag.Weighted, np.zeros(2), np.zeros((2, 1))), "log_weights"),
    (partial(WEIGHTED.resample, 0), "^n "),
    (partial(WEIGHTED.resample, 3, replace=False), "^n "),
]


@pytest.mark.parametrize(("call", "pattern"), CALLS)
def test_a_bad_argument_is_named(call, pattern):
    with pytest.raises((TypeError, ValueError), match=pattern):
        call()


MANY = {
    "unequal lengths": ((np.zeros((3, 5)), np.zeros((4, 5))), r"args\[1\]"),
    "no arrays": ((1.0,), "args"),
    "no data sets": ((np.zeros((0, 5)),), "args"),
}


@pytest.mark.parametrize(("args", "pattern"), MANY.values(), ids=MANY)
def test_fit_many_names_bad_args(args, pattern):
    with pytest.raises((TypeError, ValueError), match=pattern):
        ag.fit_many(never_called, INIT, args)
