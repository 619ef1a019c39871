"""ADVI's gradient, which goes through a rank × rank matrix, against dense autodiff."""

import math

import numpy as np
import pytest
import torch
from torch.distributions import MultivariateNormal

from anygauss._backend.ops import ops_of
from anygauss._density.source import ValueAndGrad
from anygauss._inference import advi_family
from tests.support import TORCH, assert_close, host

DIM = 4
each_rank = pytest.mark.parametrize("rank", [0, 1, 2, DIM])


def random_parameters(rank):
    """Give the rows μ, log D and C."""
    return np.random.default_rng(rank).normal(size=(2 + rank, DIM)) / 2


def family(parameters):
    """Give N(μ, BBᵀ + D²), where B = DCᵀ."""
    scale = parameters[1].exp()
    factor = (parameters[2:] * scale).T
    return MultivariateNormal(parameters[0], factor @ factor.T + torch.diag(scale**2))


def estimate(library, parameters, normals, log_density):
    def target(draws, _scale):
        x = TORCH.array(host(draws)).requires_grad_()
        values = log_density(x)
        (gradients,) = torch.autograd.grad(values.sum(), x)
        return ValueAndGrad(library.array(host(values)), library.array(host(gradients)))

    ops, rank = ops_of(library.array(0)), len(parameters) - 2
    estimator = advi_family.estimator(ops, rank, DIM, target)
    return estimator(library.array(parameters), library.array(normals))


def free(gradient):
    """Leave out B's upper triangle, which stays zero."""
    return np.triu(host(gradient), -2)


@each_rank
@pytest.mark.parametrize("draws", [1, 3])
def test_it_is_the_path_derivative_of_the_bound(eager, rank, draws):
    def log_density(x):
        return -(x**4).sum(-1) / 4 + x[..., 0] * x[..., 1].sin()

    parameters = random_parameters(rank)
    normals = TORCH.array(np.random.default_rng(9).normal(size=(draws, DIM + rank)))
    tracked = TORCH.array(parameters).requires_grad_()
    spread = normals[:, :DIM] + normals[:, DIM:] @ tracked[2:]
    x, q = tracked[0] + tracked[1].exp() * spread, family(tracked.detach())
    ratios = log_density(x) - q.log_prob(x)

    found = estimate(eager, parameters, host(normals), log_density)
    assert_close(found.gradient, free(torch.autograd.grad(ratios.mean(), tracked)[0]))
    assert_close(host(found.log_ratios) - host(q.log_prob(q.mean)), ratios)


@each_rank
def test_its_mean_is_the_gradient_of_the_exact_bound(eager, rank):
    # For a normal target the estimate is quadratic in the noise, so the points
    # ±√n eᵢ, which have its first two moments, give its mean exactly.
    target, size = family(TORCH.array(random_parameters(3))), DIM + rank
    points = math.sqrt(size) * np.concatenate([np.eye(size), -np.eye(size)])
    parameters = random_parameters(rank)
    tracked = TORCH.array(parameters).requires_grad_()
    bound = -torch.distributions.kl_divergence(family(tracked), target)
    _, gradient = estimate(eager, parameters, points, target.log_prob)
    assert_close(gradient, free(torch.autograd.grad(bound, tracked)[0]))


@each_rank
def test_an_exact_fit_has_no_noise(eager, rank):
    parameters = random_parameters(rank)
    normals = np.random.default_rng(9).normal(size=(1, DIM + rank))
    exact = family(TORCH.array(parameters))
    _, gradient = estimate(eager, parameters, normals, exact.log_prob)
    assert_close(gradient, np.zeros_like(parameters))
