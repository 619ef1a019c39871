"""Every public call works on CuPy arrays of device 1 while device 0 is current.

CuPy runs each kernel on the current device, and refuses arrays of another. `lib.host`
and all that is built on it check that each result is on device 1.
"""

import pickle
from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest

import anygauss as ag
from conformance.support.densities import (
    CORRELATED,
    namespace,
    positive_gamma_target,
    quadratic,
)
from conformance.support.methods import (
    APPROXIMATE,
    assert_draws_match,
    may_be_unreliable,
    run,
)
from conformance.support.weights import pareto

pytestmark = [pytest.mark.only("cupy"), pytest.mark.float64, may_be_unreliable]

either_kernels = pytest.mark.parametrize("kernels", ["host", "device"])


@pytest.fixture
def second(lib):
    """The library on device 1. No call may leave that device current."""
    cuda = import_module("cupy").cuda
    if cuda.runtime.getDeviceCount() < 2:
        pytest.skip("CuPy sees only one GPU")
    yield replace(lib, device=1)
    assert cuda.Device().id == 0


@pytest.fixture
def exact(second):
    mean, covariance = map(second.array, (CORRELATED.mean, CORRELATED.covariance))
    return ag.Gaussian.from_covariance(mean, covariance)


def normal(lib, kernels):
    return CORRELATED.target(lib, kernels=kernels), lib.array(np.zeros(4))


@either_kernels
def test_map_estimate_and_its_statuses(second, kernels):
    target, _ = normal(second, kernels)
    modes = ag.map_estimate(target, starts=second.array(np.eye(4)[:2]))
    second.assert_close(modes.position, np.tile(CORRELATED.mean, (2, 1)), 1e-4)
    assert modes.converged.tolist() == [True, True]
    with import_module("cupy").cuda.Device(1):  # The comparison is the user's kernel.
        assert (modes.status == ag.Status.CONVERGED).tolist() == [True, True]


@either_kernels
@pytest.mark.parametrize("method", APPROXIMATE)
def test_a_method_and_its_result(second, method, kernels):
    result = run(method, *normal(second, kernels))
    assert second.floats(result.draws).shape == (1000, 4)
    assert second.floats(result.sample(3, rng=0)).shape == (3, 4)
    assert second.floats(result.inits(3, rng=0)).shape == (3, 4)
    second.assert_close(result.gaussian.mean, CORRELATED.mean, 0.3)
    second.assert_close(result.weighted.log_evidence, CORRELATED.log_normaliser, 0.3)
    for summary in (result.summary(), result.weighted.summary()):
        np.testing.assert_allclose(summary.mean, CORRELATED.mean, atol=0.5)
    assert result.verdict in repr(result.summary())


@either_kernels
def test_a_generator_of_that_device_is_a_seed(second, kernels):
    cupy = import_module("cupy")
    with cupy.cuda.Device(1):
        rng = cupy.random.default_rng(0)
    result = ag.laplace(*normal(second, kernels), rng=rng)
    assert_draws_match(second.floats(result.draws), CORRELATED.mean, CORRELATED.sd)


def test_an_unpickled_result_works_on_the_device_where_cupy_puts_it(lib, second):
    result = run("laplace", *normal(second, None))
    restored = pickle.loads(pickle.dumps(result))
    lib.assert_close(restored.draws, second.floats(result.draws))
    covariance = second.floats(result.gaussian.covariance())
    lib.assert_close(restored.gaussian.covariance(), covariance)


def centred_on(x, centre):
    return -namespace(x).sum((x - centre) ** 2, axis=-1) / 2


@either_kernels
@pytest.mark.parametrize("place", ["array", "numpy"])
def test_fit_many(second, place, kernels):
    centres = np.array([[0.0, 1.0], [2.0, -1.0]])
    args = (second.array(centres) if place == "array" else centres,)
    target = second.target(centred_on, kernels=kernels)
    results = ag.fit_many(target, second.array([0, 0]), args, rng=0)
    np.testing.assert_allclose(second.floats(results.draws).mean(1), centres, atol=0.2)
    assert results.reliable.tolist() == [True, True]
    chosen = results[second.integers(1)]  # As `cupy.argmax` gives.
    np.testing.assert_array_equal(
        second.floats(chosen.draws), second.floats(results.draws)[1]
    )


def test_a_gaussians_constructors(second):
    mean, scale = second.array([1, 2]), second.array([2, 3])
    directions, variances = second.array([[1, 0]]), second.array([4])
    for gaussian, diagonal in [
        (ag.Gaussian.diagonal(mean, scale), [4, 9]),
        (ag.Gaussian.low_rank(mean, scale, directions, variances), [16, 9]),
        (ag.Gaussian.from_precision(mean, scale), [1 / 2, 1 / 3]),
    ]:
        second.assert_close(gaussian.mean, [1, 2])
        second.assert_close(gaussian.variance, diagonal)
        second.assert_close(gaussian.covariance(), np.diag(diagonal))


def test_a_gaussians_operations(second, exact):
    x = exact.sample(3, rng=0)
    second.assert_close(exact.log_density(x), CORRELATED.log_density(second.floats(x)))
    second.assert_close(exact.color(exact.whiten(x)), x)
    second.assert_close(exact.log_det, np.linalg.slogdet(CORRELATED.covariance)[1] / 2)
    stack = ag.Gaussian.stack([ag.Gaussian.diagonal(exact.mean, 1.0), exact])
    second.assert_close(stack[second.integers(1)].covariance(), CORRELATED.covariance)

    precision = second.array(CORRELATED.precision)
    whitened = exact.precondition(lambda x: quadratic(x, exact.mean, precision, 0.0))
    second.assert_close(whitened(second.array(np.zeros(4))), exact.log_det)


@either_kernels
def test_methods_that_start_from_a_gaussian(second, exact, kernels):
    target, _ = normal(second, kernels)
    weighted = ag.importance(target, exact, 100, rng=0)
    second.assert_close(weighted.log_evidence, CORRELATED.log_normaliser, 1e-8)
    second.assert_close(run("advi", target, exact).gaussian.mean, CORRELATED.mean, 0.3)


def test_weights(second):
    log_weights = pareto(100, 0.5)
    smoothed = ag.psis(second.array(log_weights))
    second.assert_close(smoothed.log_weights, ag.psis(log_weights).log_weights)
    weighted = ag.Weighted(second.array(np.arange(100)), second.array(log_weights))
    draws = weighted.smooth().resample(10, rng=0)
    assert np.isin(second.floats(draws), np.arange(100)).all()


def test_a_targets_own_methods(second):
    target = positive_gamma_target(second)
    second.assert_close(target.constrain(second.array(0.0)), 1.0)
    second.assert_close(target.unconstrain(second.array(1.0)), 0.0)
    second.assert_close(target.unconstrained_log_density(second.array([0.0])), [-2.0])
