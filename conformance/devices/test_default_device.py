"""Nothing is made on Torch's default device when the input is elsewhere.

The `meta` device holds no values, so a tensor that strays there fails the test. All
other tests check the same on array-api-strict, by running on its second device.
"""

from importlib import import_module

import numpy as np
import pytest

import anygauss as ag
from conformance.support.densities import CORRELATED, namespace
from conformance.support.methods import ALL, may_be_unreliable, run
from conformance.support.weights import pareto

pytestmark = [pytest.mark.only("torch", "torch-cuda"), may_be_unreliable]

CONSTRAINTS = {
    "bounded": ag.constraints.interval(np.array([-1.0, -2.0]), 3.0),
    "factor": ag.constraints.correlation_cholesky,
    "matrix": ag.constraints.positive_definite,
    "ordered": ag.constraints.ordered,
    "weights": ag.constraints.simplex,
}
CENTRES = {
    "bounded": [0, 1],
    "factor": np.eye(2),
    "matrix": np.eye(2),
    "ordered": [-1, 1],
    "weights": [0.5, 0.5],
}


@pytest.fixture(autouse=True)
def meta_by_default(lib):
    with import_module("torch").device("meta"):
        yield


def near_centres(position, centres):
    xp = namespace(position["weights"])
    return -50 * sum(xp.sum((position[name] - centres[name]) ** 2) for name in centres)


@pytest.mark.parametrize("method", ALL)
def test_methods(lib, method):
    init = lib.tree(CENTRES)
    target = ag.Target(
        near_centres, args=(init,), constraints=CONSTRAINTS, kernels=lib.kernels
    )
    result = run(method, target, init, **({"steps": 100} if method == "advi" else {}))
    if method == "map_estimate":
        lib.assert_close(result.position, CENTRES, 0.01)
        return
    for draws in (result.draws, result.sample(100, rng=0), result.inits(20, rng=0)):
        lib.assert_close(lib.xp.mean(draws["ordered"], axis=0), CENTRES["ordered"], 0.1)


def test_fit_many(lib):
    centres = np.array([[0, 1], [0.5, 2]])
    args = (lib.tree({"bounded": centres, "weights": [[0.5, 0.5]] * 2}),)
    init = lib.tree({"bounded": [0, 0], "weights": [0.5, 0.5]})
    target = ag.Target(
        near_centres, constraints={key: CONSTRAINTS[key] for key in init}
    )
    result = ag.fit_many(target, init, args, rng=0)
    lib.assert_close(lib.xp.mean(result.draws["bounded"], axis=1), centres, 0.05)


def test_gaussians_and_importance(lib):
    exact = ag.Gaussian.from_covariance(
        lib.array(CORRELATED.mean), CORRELATED.covariance
    )
    stack = ag.Gaussian.stack([ag.Gaussian.diagonal(exact.mean, 1.0), exact])
    lib.assert_close(stack[1].covariance(), CORRELATED.covariance)
    assert lib.floats(stack.log_density(stack.sample(3, rng=0))).shape == (3, 2)
    weighted = ag.importance(CORRELATED.target(lib), stack, 1000, rng=0, mixture=True)
    lib.assert_close(weighted.log_evidence, CORRELATED.log_normaliser, 0.05)


@pytest.mark.parametrize("replace", [True, False])
def test_weights(lib, replace):
    weighted = ag.Weighted(lib.array(np.arange(100)), lib.array(pareto(100, 0.5)))
    draws = weighted.smooth().resample(10, rng=0, replace=replace)
    assert np.isin(lib.floats(draws), np.arange(100)).all()
