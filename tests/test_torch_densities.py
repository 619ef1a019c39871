"""Torch densities that `vmap` cannot take, and the caller's autograd state."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from scipy import stats
from torch import distributions

import anygauss as ag
from tests.support import (
    COVARIANCE,
    MEAN,
    TORCH,
    assert_close,
    assert_gaussian,
    assert_moments,
    each_method,
    may_be_unreliable,
    three_normals,
)


@pytest.mark.filterwarnings("ignore::anygauss.UnreliableWarning")
@pytest.mark.parametrize("batched", [False, True])
def test_validation_marks_the_edge_of_the_support(batched):
    gamma = distributions.Gamma(TORCH.array(5), TORCH.array(4), validate_args=True)
    target = ag.Target(gamma.log_prob, batched=batched)
    result = ag.fit(target, TORCH.array(0.5), draws=300, rng=0)
    assert result.evaluations.rejected > 0
    assert_moments(result.draws[:, None], [5 / 4], [[5 / 16]], effective=150)


def test_a_validated_normal_whose_covariance_is_a_parameter():
    y = np.random.default_rng(0).normal(size=(30, 2)) @ [[1, 0.5], [0, 2]]

    def log_density(covariance, y):
        model = distributions.MultivariateNormal(
            0 * y[0], covariance, validate_args=True
        )
        return model.log_prob(y).sum()

    target = ag.Target(
        log_density, args=TORCH.array(y), constraints=ag.constraints.positive_definite
    )
    mode = ag.map_estimate(target, starts=TORCH.array([np.eye(2), 3 * np.eye(2)]))
    assert_close(mode.position, np.stack([y.T @ y / 30] * 2), 1e-5)


def branching(x):
    return -(x**2) / 2 if x > 0 else -(x**2) / 2 + 0 * x


def masking(x):
    return -(x[x > 0] ** 2).sum() / 2 - (x[x <= 0] ** 2).sum() / 2


def filling(x):
    terms = torch.zeros(2, dtype=x.dtype)
    terms[0] = -(x**2) / 2
    return terms.sum()


@pytest.mark.parametrize("log_density", [branching, masking, filling])
def test_what_vmap_cannot_take_is_looped_over(log_density):
    result = ag.fit(log_density, TORCH.array(1), draws=100, rng=0)
    assert_close((result.gaussian.mean, result.gaussian.variance), (0, 1), 0.1)
    assert_close(result.log_evidence, -stats.norm.logpdf(0), 0.1)


def test_a_branch_with_no_graph_is_outside_the_support():
    def log_density(x):
        return 4 * x.log() - 4 * x if x > 0 else -np.inf

    gaussian = ag.laplace(log_density, TORCH.array(9), draws=0, rng=0).gaussian
    assert_close((gaussian.mean, gaussian.variance), (1, 1 / 4), 1e-4)


@pytest.mark.parametrize("mode", [nullcontext, torch.no_grad, torch.inference_mode])
def test_the_callers_autograd_mode_does_not_matter(mode):
    with mode():  # The data and the start are made in it too.
        result = ag.laplace(three_normals(TORCH), TORCH.array([0, 0, 0]), rng=0)
    assert_gaussian(result.gaussian, MEAN, COVARIANCE, 1e-4)
    weight = torch.ones((), requires_grad=True)
    (weight * result.draws).sum().backward()
    assert weight.grad is not None


@each_method
@may_be_unreliable
def test_the_users_gradients_and_graph_are_untouched(method):
    weight, init = TORCH.array(2).requires_grad_(), TORCH.array([0]).requires_grad_()
    weight.grad, shared = TORCH.array(7), weight.exp()
    target = ag.Target(lambda x: -((x - shared) ** 2).sum(-1), batched=True)
    method(target, init)
    assert (weight.grad, init.grad) == (7, None)
    shared.backward()
    assert_close(weight.grad, 7 + np.exp(2))


def test_a_density_may_call_autograd_itself():
    def log_density(x):  # As a physics-informed loss does.
        t = torch.ones((), dtype=x.dtype, requires_grad=True)
        (slope,) = torch.autograd.grad(x * t**2, t, create_graph=True)
        return -((slope - 6) ** 2)

    assert_close(ag.map_estimate(log_density, TORCH.array(0)).position, 3.0, 1e-5)


def test_no_tensor_is_made_on_the_default_device():
    target, init = three_normals(TORCH), TORCH.array([0, 0, 0])
    with torch.device("meta"):
        result = ag.fit(target, init, rng=0)
    assert_moments(result.draws, MEAN, COVARIANCE)
