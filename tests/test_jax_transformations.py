"""Methods run inside the caller's `jax.jit` and `jax.vmap`, where failures are data."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import anygauss as ag
from tests.support import (
    APPROXIMATIONS,
    COVARIANCE,
    JAX,
    MEAN,
    METHODS,
    PRECISION,
    assert_close,
    assert_gaussian,
    centre,
    host,
    may_be_unreliable,
    normal,
    three_normals,
)

# Two sound data sets, one with a NaN, and one that leaves a parameter flat.
MEANS = np.array([MEAN, MEAN + 2, MEAN * np.nan, MEAN])
PRECISIONS = np.array([PRECISION] * 3 + [np.diag([1.0, 1.0, 0.0])])


def run_mapped(name):
    def run(mean, precision, key):
        target = ag.Target(normal, args=(mean, precision), batched=True)
        seed = {"rng": key} if name in APPROXIMATIONS else {}
        return METHODS[name](target, jnp.zeros(3), **seed)

    keys = jax.vmap(jax.random.key)(np.arange(len(MEANS)))
    return jax.jit(jax.vmap(run))(MEANS, PRECISIONS, keys)


@pytest.mark.parametrize("name", APPROXIMATIONS)
def test_an_approximation_under_jit_and_vmap(name):
    result = run_mapped(name)
    assert result.draws.shape == (4, 100, 3)
    status = host(result.status).tolist()
    assert status[:3] == [ag.Status.CONVERGED] * 2 + [ag.Status.INVALID_START]
    assert host(result.reliable).tolist()[2:] == [False, False]
    assert_close(result.gaussian.mean[:2], MEANS[:2], 0.5)
    assert_close(host(result.draws)[:2].mean(1), MEANS[:2], 0.75)
    if name in ("fit", "laplace"):
        assert_gaussian(result[1].gaussian, MEANS[1], COVARIANCE, 0.1)
        assert result[1].verdict.startswith("Reliable")
    if name == "laplace":
        assert status[3] == ag.Status.NOT_POSITIVE_DEFINITE
    assert result[2].verdict.startswith("Not reliable")


def test_map_estimate_under_jit_and_vmap():
    mode = run_mapped("map_estimate")
    assert_close(mode.position[:2], MEANS[:2], 1e-5)
    assert host(mode.converged).tolist() == [True, True, False, False]
    assert mode.status[2] == ag.Status.INVALID_START


@may_be_unreliable
def test_jit_changes_no_draw_of_kernels_on_the_device():
    def draws(key):
        return APPROXIMATIONS["laplace"](
            three_normals(JAX, kernels="device"), jnp.zeros(3), rng=key
        ).draws

    key = jax.random.key(3)
    assert_close(jax.jit(draws)(key), draws(key), 1e-6)


def test_a_closure_over_tracers_with_a_traced_start_and_bound():
    def mode(rate, low, init):
        target = ag.Target(
            lambda x: 2 * jnp.log(x - low) - rate * x,
            constraints=ag.constraints.greater_than(low),
        )
        return ag.map_estimate(target, init)

    found = jax.vmap(mode)(*map(JAX.array, ([1, 4, 1], [0, 3, 9], [5, 5, 5])))
    assert_close(centre(found)[:2], np.array([2.0, 3.5]), 1e-5)
    assert found.status[2] == ag.Status.INVALID_START


def test_a_traced_bound_outlives_the_trace():
    def approximate(low):
        target = ag.Target(
            lambda x: 20 * jnp.log(x - low) - x,
            constraints=ag.constraints.greater_than(low),
        )
        return ag.laplace(target, low + 1, draws=30, rng=jax.random.key(0))

    draws = jax.jit(approximate)(JAX.array(100)).draws
    assert_close(host(draws).mean(), 121.0, 5)


def test_a_wrong_gradient_shows_in_the_status():
    target = ag.Target(lambda x: -(x**2), value_and_grad=lambda x: (-(x**2), -x))
    mode = jax.jit(lambda init: ag.map_estimate(target, init))(JAX.array(1))
    assert mode.status == ag.Status.INVALID_TARGET
    assert not mode.converged


def test_gaussians_and_weights_pass_through_jit_and_vmap():
    def weigh(mean, key):
        gaussian = ag.Gaussian.from_covariance(mean, COVARIANCE)
        target = ag.Target(normal, args=(mean, PRECISION))
        weighted = ag.importance(target, gaussian, 100, rng=key)
        resampled = weighted.smooth().resample(5, rng=key)
        return gaussian, weighted, ag.psis(weighted.log_weights), resampled

    keys = jax.random.split(jax.random.key(0))
    gaussians, weighted, smoothed, resampled = jax.jit(jax.vmap(weigh))(MEANS[:2], keys)
    assert_gaussian(gaussians[1], MEANS[1], COVARIANCE, 1e-9)
    log_volume = np.linalg.slogdet(2 * np.pi * COVARIANCE)[1] / 2
    assert_close(weighted.log_evidence, np.full(2, log_volume))
    assert_close(smoothed.ess, np.full(2, 100), 1e-6)
    assert resampled.shape == (2, 5, 3)


def test_typed_and_raw_keys_may_be_traced():
    gaussian = ag.Gaussian.diagonal(JAX.array([0]), 1.0)
    sample = jax.jit(lambda key: gaussian.sample(2, rng=key))
    keys = [jax.random.key(0), jax.random.key(1), jax.random.PRNGKey(2)]
    assert len({float(sample(key)[0, 0]) for key in keys}) == 3


def test_a_first_call_inside_jit_is_traced_only_once():
    script = """
import jax, anygauss as ag
traces = []

@jax.jit
def mode(x):
    traces.append(x)
    return ag.map_estimate(lambda x: -x * x, x).position

mode(1.0), mode(2.0)
assert len(traces) == 1
"""
    subprocess.run([sys.executable, "-c", script], check=True)
