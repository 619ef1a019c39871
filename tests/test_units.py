"""The posterior does not depend on units, origins, constants or the leaves' order."""

from collections import namedtuple

import numpy as np
import pytest

import anygauss as ag
from tests.support import (
    COVARIANCE,
    MEAN,
    PRECISION,
    assert_close,
    assert_gaussian,
    assert_moments,
    host,
    normal,
    three_normals,
)

# Each coordinate's unit, the shift of its origin in that unit, and a constant.
UNITS = {
    "tiny": ([1e-8] * 3, 0, 0.0),
    "small": ([1e-4] * 3, 0, 0.0),
    "large": ([1e4] * 3, 0, 0.0),
    "huge": ([1e8] * 3, 0, 0.0),
    "mixed": ([1e-8, 1, 1e8], 0, 0.0),
    "shifted": ([1, 1, 1], 1e6, 0.0),
    "mixed and shifted": ([1e4, 1e-8, 1e-2], 1e4, 0.0),
    "plus 1e9": ([1, 1, 1], 0, 1e9),
    "mixed, minus 1e9": ([1e-8, 1, 1e8], 0, -1e9),
}


@pytest.fixture(params=UNITS.values(), ids=UNITS)
def units(request):
    unit, shift, constant = request.param
    return np.array(unit, float), shift, constant


@pytest.fixture(params=["rescaled start", "start at zero"])
def rescaled(request, library, units):
    """Give a target, a start, and the true mean, covariance and log evidence."""
    unit, shift, constant = units
    mean, squares = (MEAN + shift) * unit, np.outer(unit, unit)
    target = three_normals(library, mean, PRECISION / squares, constant)
    init = shift * unit + unit if request.param == "rescaled start" else 0 * unit
    log_volume = np.linalg.slogdet(2 * np.pi * COVARIANCE)[1] / 2 + np.log(unit).sum()
    return (
        target,
        library.array(init),
        mean,
        COVARIANCE * squares,
        constant + log_volume,
    )


def test_map_estimate_is_free_of_units(rescaled):
    target, init, mean, covariance, _ = rescaled
    mode = ag.map_estimate(target, init)
    assert mode.converged
    error = (host(mode.position) - mean) / np.sqrt(np.diag(covariance))
    assert_close(error, np.zeros(3), 0.01)


def test_laplace_is_free_of_units(rescaled):
    target, init, mean, covariance, log_evidence = rescaled
    result = ag.laplace(target, init, rng=0)
    assert result.reliable
    assert_gaussian(result.gaussian, mean, covariance, 0.01)
    assert_close(result.log_evidence, log_evidence, 0.01)


def test_fit_is_free_of_units(rescaled):
    target, init, mean, covariance, log_evidence = rescaled
    result = ag.fit(target, init, rng=0)
    assert result.reliable
    assert_gaussian(result.gaussian, mean, covariance, 0.1)
    assert_moments(result.draws, mean, covariance)
    assert_close(result.log_evidence, log_evidence, 0.05)


def test_a_skewed_posterior_is_free_of_units(eager, units):
    # In its own units, each coordinate is the log of a gamma variable.
    unit, shift, constant = units
    shapes = np.array([4.0, 9.0, 25.0])

    def log_density(x, unit, shapes):
        z = x / unit - shift
        return constant + (shapes * z - eager.xp.exp(z)).sum(-1)

    args = eager.array(unit), eager.array(shapes)
    target = ag.Target(log_density, args=args, batched=True)
    init = eager.array(shift * unit)
    mode, variance = (np.log(shapes) + shift) * unit, unit**2 / shapes
    found = ag.laplace(target, init, draws=0, rng=0).gaussian
    assert_gaussian(found, mode, np.diag(variance), 0.01)
    gammas = np.exp(host(ag.fit(target, init, rng=0).draws) / unit - shift)
    assert_moments(gammas, shapes, np.diag(shapes), effective=300)


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_a_positive_parameter_is_free_of_units(eager, unit):
    def log_density(x):  # Gamma(20), of mode 19 and mean 20.
        return 19 * eager.xp.log(x) - x / unit

    target = ag.Target(log_density, batched=True, constraints=ag.constraints.positive)
    init = eager.array(1.0)
    assert_close(ag.map_estimate(target, init).position / unit, 19.0, 0.01)
    draws = ag.fit(target, init, rng=0).draws[:, None] / unit
    assert_moments(draws, [20.0], [[20.0]])


Triple = namedtuple("Triple", "third first second")

# How a vector becomes a structure, and how that gives the coordinates back.
GROUPINGS = {
    "keys that sort backwards": (
        lambda x: {"z": x[0], "y": x[1], "x": x[2]},
        lambda p: [p["z"], p["y"], p["x"]],
    ),
    "nested": (
        lambda x: {"b": (x[0], {"c": x[2]}), "a": x[1:2]},
        lambda p: [p["b"][0], p["a"][..., 0], p["b"][1]["c"]],
    ),
    "named tuple": (
        lambda x: Triple(x[2], x[0], x[1]),
        lambda p: [p.first, p.second, p.third],
    ),
    "matrix and scalar": (
        lambda x: [x[2], x[:2].reshape(2, 1)],
        lambda p: [p[1][..., 0, 0], p[1][..., 1, 0], p[0]],
    ),
}


@pytest.mark.parametrize(("group", "ungroup"), GROUPINGS.values(), ids=GROUPINGS)
def test_regrouping_the_leaves_changes_nothing(eager, group, ungroup):
    def vector(p):
        return eager.xp.stack(ungroup(p), -1)

    target = ag.Target(
        lambda p, *args: normal(vector(p), *args),
        args=three_normals(eager).args,
        batched=True,
    )
    init = group(eager.array([0.0, 0.0, 0.0]))
    assert_close(vector(ag.map_estimate(target, init).position), MEAN, 1e-5)
    for method in ag.laplace, ag.fit:
        result = method(target, init, rng=0)
        assert_close(vector(result.gaussian.variance), np.diag(COVARIANCE), 0, 0.1)
        assert_moments(vector(result.draws), MEAN, COVARIANCE)
