"""Densities and data as people write them."""

import math
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import anygauss as ag
from tests.support import (
    COVARIANCE,
    MEAN,
    NUMPY,
    PRECISION,
    assert_close,
    assert_gaussian,
    assert_moments,
    host,
    may_be_unreliable,
    normal,
    three_normals,
)


class Model:
    def __init__(self, mean):
        self.mean = mean

    def __call__(self, x):
        return -((x - self.mean) ** 2) / 8


# Each is N(3, 2²).
SCALAR_DENSITIES = {
    "math": lambda x: -math.pow(x - 3, 2) / 8,
    "scipy.stats": stats.norm(3, 2).logpdf,
    "shape (1,)": lambda x: np.array([-((x - 3) ** 2) / 8]),
    "shape (1, 1)": lambda x: np.array([[-((x - 3) ** 2) / 8]]),
    "long double": lambda x: -((np.longdouble(x) - 3) ** 2) / 8,
    "branches": lambda x: -((x - 3) ** 2) / 8 if x > 3 else -((3 - x) ** 2) / 8,
    "callable object": Model(3),
    "bound method": Model(3).__call__,
    "partial": partial(lambda x, sd: -((x - 3) ** 2) / 2 / sd**2, sd=2),
}


@pytest.mark.parametrize("log_density", SCALAR_DENSITIES.values(), ids=SCALAR_DENSITIES)
@pytest.mark.parametrize("init", [0, 3.0, 0.3])
def test_a_scalar_density_however_it_is_written(log_density, init):
    result = ag.laplace(log_density, init, draws=30, rng=0)
    assert_close(result.gaussian.mean, 3.0, 1e-4)
    assert_close(result.gaussian.variance, 4.0, 1e-3)
    assert result.draws.shape == (30,)


def test_a_result_of_shape_one_serves_on_every_backend(library):
    mode = ag.map_estimate(lambda x: -((x - 3) ** 2), library.array([0]))
    assert_close(mode.position, np.array([3.0]), 1e-5)
    assert mode.log_density.shape == ()


@pytest.mark.parametrize("wrap", [list, lambda v: v[:, None]], ids=["list", "column"])
def test_a_batched_density_may_give_a_list_or_a_column(wrap):
    target = ag.Target(lambda x: wrap(normal(x, MEAN, PRECISION)), batched=True)
    assert_close(ag.map_estimate(target, np.zeros(3)).position, MEAN, 1e-5)


@may_be_unreliable
def test_errors_of_math_mark_the_edge_of_the_support():
    # Gamma(5, 4), with no constraint: `math.log` raises below 0.
    result = ag.fit(lambda x: 4 * math.log(x) - 4 * x, 0.5, rng=0)
    assert result.evaluations.rejected > 0
    assert result.draws.min() > 0
    assert_moments(result.draws[:, None], [5 / 4], [[5 / 16]], effective=300)


def test_a_linear_algebra_error_spoils_only_its_own_row(eager):
    def log_density(x):  # Gamma(5, 4), through a factorisation that fails below 0.
        root = eager.xp.linalg.cholesky(x[..., None, None])[..., 0, 0]
        return 8 * eager.xp.log(root) - 4 * x

    gaussian = ag.Gaussian.diagonal(eager.array(1), eager.array(1))
    weighted = ag.importance(ag.Target(log_density, batched=True), gaussian, 100, rng=0)
    inside = host(weighted.draws) > 0
    assert 50 < inside.sum() < 100
    assert np.isfinite(host(weighted.log_weights)).tolist() == inside.tolist()


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_a_value_that_is_not_finite_lies_outside_the_support(value):
    result = ag.fit(lambda x: value if x > 1.5 else -(x**2) / 2, 0.0, rng=0)
    cut = stats.truncnorm(-np.inf, 1.5)
    assert result.draws.max() <= 1.5
    assert_moments(result.draws[:, None], [cut.mean()], [[cut.var()]])
    log_mass = stats.norm.logcdf(1.5) + math.log(2 * math.pi) / 2
    assert_close(result.log_evidence, log_mass, 0.05)


@pytest.mark.parametrize("batched", [False, True])
def test_a_density_may_write_into_its_argument(eager, batched):
    def log_density(x, mean, precision):
        x -= mean
        return -((x @ precision) * x).sum(-1) / 2

    args, init = three_normals(eager).args[:2], eager.array([0, 0, 0])
    target = ag.Target(log_density, args=args, batched=batched)
    result = ag.laplace(target, init, rng=0)
    assert_gaussian(result.gaussian, MEAN, COVARIANCE, 1e-3)
    assert_moments(result.draws, MEAN, COVARIANCE)
    assert_close(init, np.zeros(3), 0)


def test_a_density_may_empty_its_dict(eager):
    def log_density(p):
        return -((p.pop("a") - 1) ** 2) - (p.pop("b") - 2) ** 2

    init = {"a": eager.array(0), "b": eager.array(0)}
    assert_close(ag.map_estimate(log_density, init).position, {"a": 1, "b": 2}, 1e-5)
    assert sorted(init) == ["a", "b"]


def test_a_gradient_may_reuse_its_buffer():
    buffer = np.empty(3)

    def value_and_grad(x, mean, precision, constant):
        return normal(x, mean, precision), np.matmul(precision, mean - x, out=buffer)

    target = three_normals(NUMPY, batched=False, value_and_grad=value_and_grad)
    result = ag.laplace(target, np.zeros(3), draws=0, rng=0)
    assert_gaussian(result.gaussian, MEAN, COVARIANCE, 1e-6)


def test_a_gradient_may_be_plain_numbers():
    def value_and_grad(p):
        (a, b), c = p["ab"], p["c"]
        value = -((a - 1) ** 2 + (b - 2) ** 2 + (c - 3) ** 2) / 2
        return float(value), {"c": float(3 - c), "ab": [float(1 - a), float(2 - b)]}

    target = ag.Target(lambda p: value_and_grad(p)[0], value_and_grad=value_and_grad)
    position = ag.map_estimate(target, {"ab": [0, 0], "c": 0}).position
    assert_close(position, {"ab": np.array([1, 2]), "c": 3}, 1e-6)


Y = [1.0, 2.0, 6.0]
DATA = {
    "lone array": (np.array(Y), lambda y: y),
    "integers": ((np.array(Y, int),), lambda y: y),
    "float32": ((np.array(Y, "float32"),), lambda y: y),
    "list": ((Y,), np.array),
    "dict with a name": ({"y": np.array(Y), "name": "heights"}, lambda d: d["y"]),
    "series": ((pd.Series(Y),), lambda y: y),
    "data frame": ((pd.DataFrame({"y": Y}),), lambda frame: frame.y),
}


@pytest.mark.parametrize(("args", "read"), DATA.values(), ids=DATA)
def test_data_however_it_is_held(args, read):
    def log_density(mu, data):
        return -((read(data) - mu) ** 2).sum() / 2

    gaussian = ag.laplace(ag.Target(log_density, args=args), 0, draws=0, rng=0).gaussian
    assert_close((gaussian.mean, gaussian.variance), (3, 1 / 3), 1e-4)


def test_args_may_hold_sizes_names_and_functions(library):
    def log_density(mu, y, count, options, link):
        assert options["family"] == "normal"
        return -((y[:count] - link(mu)) ** 2).sum()

    args = library.array(Y), 2, {"family": "normal"}, library.xp.exp
    mode = ag.map_estimate(ag.Target(log_density, args=args), 0.0)
    assert_close(mode.position, math.log(1.5), 1e-5)


def test_a_kink_at_the_start_is_not_taken_for_a_wrong_gradient(library):
    def log_density(x):  # The lasso shrinks 3 to 2.
        return -((x - 3) ** 2).sum() / 2 - abs(x).sum()

    mode = ag.map_estimate(log_density, library.array([0, 0]))
    assert_close(mode.position, np.full(2, 2.0), 1e-5)
