"""A Hamiltonian transition leaves exact draws exact, whatever coordinates it runs in."""

import math

import numpy as np
import pytest

from anygauss._chains import hmc
from anygauss._methods.placement import bind
from anygauss._methods.prepare import PreparedTarget
from conformance.support.densities import funnel, funnel_with_gradient
from conformance.support.flows import DIM, identity_flow, rough_flow, unwind

CHAINS = 20_000


def distance_from_normal(values):
    """Give Kolmogorov's statistic, times the root of the count."""
    levels = [(1 + math.erf(x / 2**0.5)) / 2 for x in np.sort(values)]
    return (
        np.abs(levels - (np.arange(len(values)) + 0.5) / len(values)).max()
        * len(values) ** 0.5
    )


@pytest.mark.float64
@pytest.mark.parametrize("make", [identity_flow, rough_flow])
def test_exact_draws_stay_exact(lib, make):
    normals = np.random.default_rng(0).standard_normal((CHAINS, DIM))
    theta = np.column_stack(
        [3 * normals[:, 0], normals[:, 1:] * np.exp(1.5 * normals[:, :1])]
    )
    target = lib.target(funnel, value_and_grad=funnel_with_gradient)
    prepared = PreparedTarget(target, lib.array(np.zeros(DIM)), "init", 0)
    geometry = hmc.Geometry(make(), np.ones(DIM), None)
    # So long a step fails in much of the funnel, which puts the retries to work.
    tuning = hmc.Tuning(*map(np.asarray, (0.9, 2.0, 8.0, 0.8, 0.0)))
    with prepared.running("test", False):
        problem = bind(prepared, None, width=CHAINS)
        state = problem.run_from_host(
            hmc.evaluate, None, geometry, unwind(geometry.flow, theta)
        )
        block = problem.run_from_host(
            hmc.transitions, hmc.Plan(3, adapting=False), geometry, state, tuning, 1
        )
    np.testing.assert_allclose(state.theta, theta, rtol=1e-6, atol=1e-8)
    after = block.state.theta
    moved, in_neck = (after != theta).any(axis=1), theta[:, 0] < -3
    assert moved.mean() > 0.7
    assert moved[in_neck].mean() > 0.4
    standard = np.column_stack(
        [after[:, 0] / 3, after[:, 1:] / np.exp(after[:, :1] / 2)]
    )
    assert max(map(distance_from_normal, standard.T)) < 1.95  # The level is 0.001 each.
